from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

from steadygrad.envs.environment import Environment
from steadygrad.policies.agent import Architecture
from steadygrad.policies.policy_file import save_policy
from steadygrad.runs.folder import RunFolder


@pytest.fixture
def untrained_run():
    """Makes a run folder with random weights, for a Task or an environment."""

    def make(env, mean=0.0, **changes):
        task = env if hasattr(env, "noise_size") else Environment.find(env, None, "gymnasium").task
        settings = {"network": "mlp", "hidden": (16,), "critic_hidden": (8,), "activation": "tanh"}
        settings |= {"layer_norm": False, "critic": "none", "normalize_rewards": False}
        architecture = Architecture(task, **{"normalize_observations": True} | settings | changes)
        rng = np.random.default_rng(0)

        def fill(path, leaf):
            if not hasattr(leaf, "dtype"):
                return leaf
            values = rng.normal(size=leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1]))
            name = jax.tree_util.keystr(path[-1:])
            special = {".mean": values + mean, ".deviation": 1 + values**2, ".log_std": values / 9}
            return special.get(name, values).astype(leaf.dtype)

        shapes = eqx.filter_eval_shape(architecture.build, jax.random.key(0))
        folder, name = RunFolder(Path("run")), env if isinstance(env, str) else None
        about = {"env": name or "own", "env_id": name, "env_args": {}, "task": task.to_json()}
        about |= {"label": "ppo", "seed": 0, "recipe": {}, "init": None}
        about |= {"budget": {"amount": 1, "unit": "steps"}, "versions": ["steadygrad"]}
        folder.create(about)
        save_policy(folder.policy_file, jax.tree.map_with_path(fill, shapes), architecture)
        return folder.path

    return make
