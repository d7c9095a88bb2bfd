"""Choosing how to run a host environment."""

import importlib.util
import math
import os
import time
from contextlib import ExitStack, closing, suppress
from typing import Literal

import gymnasium as gym
import numpy as np
from jaxtyping import Bool

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract, claim
from steadygrad.envs.host.in_process import InProcess
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.envs.source import EnvSource
from steadygrad.envs.suites.envpool import SAME_TASKS, EnvPool
from steadygrad.errors import InputError, RunError
from steadygrad.spaces.layout import Arrays, Layout
from steadygrad.spaces.parts import LARGEST_REAL_BOUND

HostBackend = Literal["envpool", "gymnasium"]

ENVPOOL_MIN_STEPS = 100_000  # about when its speed has repaid its import
_WORKER_START_SECONDS = 0.5
_WAKE_SECONDS = 60e-6  # on each step, however many workers there are
_MESSAGE_SECONDS = 20e-6  # on each step, for each worker
_TRIAL_STEPS, _TRIAL_SECONDS = 50, 0.05


def open_simulator(
    source: EnvSource,
    num_envs: int,
    *,
    workers: int | None = None,
    cores: int,
    expected_steps: int,
    timeout: float = 300,
    backend: HostBackend = "gymnasium",
    shared_process: bool = False,
) -> Simulator:
    """Environments of an environment, run in the fastest way for `expected_steps` steps in all.

    `workers` is 0 to stay in this process, or None to decide by timing; the results are the same
    bits either way. `shared_process` says that other threads here compete for the GIL. `timeout`
    limits one step in a worker. A vector environment brings its own number of environments.
    """
    if num_envs < 1 or (workers or 0) < 0:
        raise InputError(f"Cannot run {num_envs} environments on {workers or 0} workers.")
    if workers and os.name != "posix":
        raise InputError("Worker processes need Linux or macOS.")
    if backend == "envpool" and source.protocol:
        raise InputError(
            f"{source.name} runs on ale-py's own vector environment, and EnvPool plays Atari "
            "under other rules. Leave the backend on auto."
        )
    if backend == "envpool" and (source.id is None or source.args.keys() - {"max_episode_steps"}):
        raise InputError(
            "The envpool backend takes only a Gymnasium id, with no arguments but "
            "max_episode_steps. Use the gymnasium backend."
        )
    if source.protocol and backend == "gymnasium":
        return VectorAdapter(source.make(num_envs=num_envs, threads=cores))
    automatic = workers is None

    # A probe is read, timed and thrown away, so the real environments are untouched by the choice.
    with ExitStack() as cleanup:
        probe = cleanup.enter_context(closing(claim(source.make())))
        if isinstance(probe, gym.vector.VectorEnv):
            adapter = VectorAdapter(probe)
            cleanup.pop_all()
            return adapter
        contract = Contract.from_env(probe)
        if automatic and backend != "envpool" and os.name == "posix":
            with suppress(RunError):  # the real environments will meet the fault, and say where
                seconds = _time_a_step(InProcess([probe], contract, Buffers.allocate(contract, 1)))
                workers = choose_workers(seconds, num_envs, cores, expected_steps, shared_process)

    if backend == "envpool":
        return EnvPool(str(source.id), contract, num_envs, threads=cores)
    if workers:
        from steadygrad.envs.host.workers import Workers  # it cannot be imported on Windows

        # In a worker, a factory's one shared object would be a harmless-looking duplicate.
        claim(source.make()).close()
        try:
            return Workers(source, contract, num_envs, min(workers, num_envs), timeout)
        except (InputError, RunError):
            if not automatic:
                raise
    return InProcess.make(source, contract, Buffers.allocate(contract, num_envs))


def choose_workers(
    step_seconds: float, num_envs: int, cores: int, expected_steps: int, shared_process: bool
) -> int:
    """The number of workers, perhaps none, that should finish soonest."""
    rounds = expected_steps / num_envs

    def seconds(workers: int) -> float:
        if workers == 0:
            # Threads take turns with the GIL, and there is at least one other.
            return expected_steps * step_seconds * (2 if shared_process else 1)
        messaging = _WAKE_SECONDS + workers * _MESSAGE_SECONDS
        stepping = math.ceil(num_envs / workers) * step_seconds
        return _WORKER_START_SECONDS + rounds * (stepping + messaging)

    return min(range(min(cores, num_envs) + 1), key=seconds)


def envpool_pays(source: EnvSource, expected_steps: int) -> bool:
    return (
        source.id in SAME_TASKS
        and not source.args
        and expected_steps >= ENVPOOL_MIN_STEPS
        and importlib.util.find_spec("envpool") is not None
    )


def _time_a_step(trial: InProcess) -> float:
    """Seconds for one step of one environment, under random legal actions."""
    generator = np.random.default_rng(0)
    step, paused = trial.reset(np.zeros(1, int)), np.zeros(1, bool)
    durations: list[float] = []
    while len(durations) < 3 or (len(durations) < _TRIAL_STEPS and sum(durations) < _TRIAL_SECONDS):
        actions = random_actions(trial.actions, 1, step.mask, generator)
        began = time.perf_counter()
        step = trial.step(actions)
        stepped = time.perf_counter()
        trial.step(actions, active=paused)  # the fixed cost of a call, which workers do not save
        durations.append((stepped - began) - (time.perf_counter() - stepped))
    # The extremes are warm-ups and interruptions.
    return max(float(np.mean(sorted(durations)[1:-1])), 0.0)


def random_actions(
    layout: Layout,
    num_envs: int,
    mask: Bool[np.ndarray, "envs options"] | None,
    generator: np.random.Generator,
) -> Arrays:
    """Uniformly random legal actions, as `Simulator.step` takes them."""
    scores = generator.uniform(1, 2, (num_envs, layout.options)) * (True if mask is None else mask)
    picks = (choice.argmax(-1) for choice in np.split(scores, layout.option_starts[1:], axis=-1))
    actions = []
    for part in layout.parts:
        low, high = np.array(part.low), np.array(part.high)
        if part.kind == "choice":
            values = low + np.transpose([next(picks) for _ in part.sizes])
        else:
            low = np.where(-low < LARGEST_REAL_BOUND, low, np.minimum(high, 1) - 2)
            high = np.where(high < LARGEST_REAL_BOUND, high, low + 2)
            values = generator.uniform(low, high, (num_envs, part.size))
        actions.append(values.reshape(num_envs, *part.shape).astype(part.stored_dtype))
    return tuple(actions)
