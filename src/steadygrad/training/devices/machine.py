"""What this computer has to offer, and what a run will need of it."""

import math
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import numpy as np
import psutil

from steadygrad.algorithm import Algorithm
from steadygrad.errors import InputError
from steadygrad.policies.observations import encode
from steadygrad.randomness import as_key
from steadygrad.recipes.conditions import learns_psi, replays
from steadygrad.recipes.settings import Recipe
from steadygrad.training.devices import cgroups

# Weights, two optimiser moments and gradients, in the old state, the new one and a checkpoint.
COPIES_OF_WEIGHTS = 16
MOST_THREADS = 1024


def cores() -> int:
    """Those that this process may run on, or its CPU quota rounded up if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, cgroups.cpu_quota()))


def accelerated() -> bool:
    return jax.default_backend() != "cpu"


def most_open_runs() -> int:
    """A run under way keeps three files open, and has a thread."""
    files = os.sysconf("SC_OPEN_MAX") if os.name == "posix" else 8192
    return min(files // 4, MOST_THREADS)


def free_memory() -> int:
    """What is left on the host, in the container or on the accelerator, whichever is least."""
    device = jax.devices()[0].memory_stats() or {}
    on_device = device.get("bytes_limit", math.inf) - device.get("bytes_in_use", 0)
    return int(min(psutil.virtual_memory().available, cgroups.memory_left(), on_device))


def seeds_that_fit(recipe: Recipe, algorithm: Algorithm) -> int:
    """An upper bound on the seeds that can train at once, which needs no compilation.

    If none can, it is an error.
    """
    needs, free = memory_needs(recipe, algorithm), free_memory()
    if (total := sum(needs.values())) > free:
        raise too_large(recipe, total, max(needs, key=needs.__getitem__), free)
    return free // total


def too_large(recipe: Recipe, needed: int, purpose: str, free: int) -> InputError:
    return InputError(
        f"{recipe} needs about {needed / 1e9:,.2f} GB of memory, mostly for {purpose}, "
        f"and {free / 1e9:,.2f} GB is free."
    )


def compiled_bytes(functions: Sequence[jax.stages.Compiled]) -> int:
    """The memory to run all of these at once, activations included, by XLA's own analysis."""
    inputs, results = 0, 0
    for function in functions:
        sizes: Any = function.memory_analysis()  # for each device
        devices = max(
            (s.num_devices for s in jax.tree.leaves(function.output_shardings)), default=1
        )
        inputs = max(inputs, devices * sizes.argument_size_in_bytes)
        results += devices * (sizes.output_size_in_bytes + sizes.temp_size_in_bytes)
    # The functions share their inputs, and the last checkpoint's state is kept beside those.
    return 2 * inputs + results


def memory_needs(recipe: Recipe, algorithm: Algorithm) -> dict[str, int]:
    """Estimated bytes for one seed, by what they are for. Nothing is allocated to find out."""
    task, shape = algorithm.task, algorithm.batch_shape
    raw = task.blank_observation(1)
    inputs = jax.eval_shape(lambda: encode(task.observations, None, raw))  # type: ignore[arg-type]
    options = len(task.choices) * max(task.choices, default=0)
    step = 3 * _bytes(raw) + 2 * _bytes(inputs) + 4 * (6 * (task.dimensions + options) + 24)
    agent = eqx.filter_eval_shape(algorithm.architecture.build, as_key(np.zeros(2, "uint32")))
    step += 4 * 4 * agent.memory_size
    # A host environment's episodes are padded to the longest that occurs, not the longest allowed.
    length = (
        min(shape.horizon, 4096) if shape.whole_episodes and not algorithm.env else shape.horizon
    )

    weights = _bytes(agent)
    if learns_psi(recipe):
        widths = [inputs.vector.size, *recipe.psi_hidden, task.noise_size]
        weights += 4 * sum(a * b for a, b in pairwise(widths))
    replayed = recipe.replay * replays(recipe)
    return {
        f"a batch of {shape.num_envs * length:,} steps": shape.num_envs * length * step,
        f"networks with {weights // 4:,} weights": COPIES_OF_WEIGHTS * weights,
        f"a replay buffer of {replayed:,} steps": 6 * replayed * _bytes(inputs),
    }


def _bytes(tree: object) -> int:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return sum(array.size * array.dtype.itemsize for array in arrays)
