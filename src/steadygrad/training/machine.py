"""What this computer has to offer, and what a run will need of it."""

import os
from itertools import pairwise
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import psutil

from steadygrad.errors import InputError
from steadygrad.policies.observations import encode
from steadygrad.randomness import as_key
from steadygrad.training.learner import Learner
from steadygrad.training.meaning import learns_psi, replays

# Weights, two optimiser moments and gradients, in the old state, the new one and a checkpoint.
COPIES_OF_WEIGHTS = 16
MOST_THREADS = 1024
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def most_open_runs() -> int:
    """A run under way keeps three files open, and has a thread."""
    files = os.sysconf("SC_OPEN_MAX") if os.name == "posix" else 8192
    return min(files // 4, MOST_THREADS)


def free_memory() -> int:
    """The host's or the accelerator's, whichever is less."""
    device = jax.devices()[0].memory_stats() or {}
    free = psutil.virtual_memory().available
    free = min(free, device.get("bytes_limit", free))
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit))


def seeds_that_fit(learner: Learner) -> int:
    """How many seeds can train at once in the free memory. If none can, it is an error."""
    needs, free = memory_needs(learner), free_memory()
    if (total := sum(needs.values())) > free:
        raise InputError(
            f"{learner.recipe} needs about {total / 1e9:,.1f} GB of memory, mostly for "
            f"{max(needs, key=needs.__getitem__)}, and {free / 1e9:,.1f} GB is free."
        )
    return free // total


def memory_needs(learner: Learner) -> dict[str, int]:
    """Estimated bytes for one seed, by what they are for. Nothing is allocated to find out."""
    recipe, task, plan = learner.recipe, learner.task, learner.plan
    raw = task.blank_observation(1)
    inputs = jax.eval_shape(lambda: encode(task.observations, None, raw))  # type: ignore[arg-type]
    options = len(task.choices) * max(task.choices, default=0)
    step = 3 * _bytes(raw) + 2 * _bytes(inputs) + 4 * (6 * (task.dimensions + options) + 24)
    # A host environment's episodes are padded to the longest that occurs, not the longest allowed.
    length = min(plan.horizon, 4096) if plan.whole_episodes and not learner.env else plan.horizon

    weights = _bytes(
        eqx.filter_eval_shape(learner.architecture.build, as_key(np.zeros(2, "uint32")))
    )
    if learns_psi(recipe):
        widths = [inputs.vector.size, *recipe.psi_hidden, task.noise_size]
        weights += 4 * sum(a * b for a, b in pairwise(widths))
    replayed = recipe.replay * replays(recipe)
    return {
        f"a batch of {plan.copies * length:,} steps": plan.copies * length * step,
        f"networks with {weights // 4:,} weights": COPIES_OF_WEIGHTS * weights,
        f"a replay buffer of {replayed:,} steps": 6 * replayed * _bytes(inputs),
    }


def _bytes(tree: object) -> int:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return sum(array.size * array.dtype.itemsize for array in arrays)
