"""Making the environment that a stored run was trained on."""

from collections.abc import Mapping
from typing import Any

from steadygrad.envs import registry
from steadygrad.envs.environment import Backend, Environment
from steadygrad.errors import InputError
from steadygrad.policies.task import Task
from steadygrad.runs.folder import RunFolder


def stored_environment(
    run: RunFolder,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    backend: Backend = "gymnasium",
    how_to_name: str = "with --env.",
) -> Environment:
    """The run's own environment if a stock id names it, or else the one that the user names."""
    settings = run.settings
    if env is None:
        env = settings["env_id"]
        # A folder from elsewhere must not be able to make us import anything.
        if not isinstance(env, str) or ":" in env or not registry.is_stock(registry.find_spec(env)):
            raise InputError(
                f"{run.path} was trained on your own environment, {settings['env']}, and opening "
                f"a run never runs code that it names. Give it again {how_to_name}"
            )
    name = env if isinstance(env, str) else getattr(env, "__name__", "")
    same = name.rpartition(":")[2] == settings["env"].rpartition(":")[2]
    args = (settings["env_args"] if same else {}) | dict(env_args or {})
    environment = Environment.find(env, args, backend)
    if not environment.task.same_spaces(Task.from_json(settings["task"])):
        raise InputError(
            f"{environment.source.name} has other spaces than {run.path} was trained on."
        )
    return environment
