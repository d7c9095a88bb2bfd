"""Choosing how to run a host environment."""

import importlib.util
import math
import os
import time
from contextlib import ExitStack, closing, suppress
from typing import Literal

import gymnasium as gym
import numpy as np

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract, claim
from steadygrad.envs.host.in_process import InProcess
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.envs.info import InfoKeys
from steadygrad.envs.source import EnvSource
from steadygrad.envs.suites.envpool import SAME_TASKS, EnvPool
from steadygrad.errors import InputError, RunError

HostBackend = Literal["envpool", "gymnasium"]

ENVPOOL_MIN_STEPS = 100_000  # about when its speed has repaid its import
_WORKER_START_SECONDS = 0.5
_WAKE_SECONDS = 60e-6  # on each step, however many workers there are
_MESSAGE_SECONDS = 20e-6  # on each step, for each worker
_TIMED_STEPS, _TIMED_SECONDS = 50, 0.05


def open_simulator(
    source: EnvSource,
    num_envs: int,
    *,
    workers: int | None = None,
    cores: int = 1,
    expected_steps: int = 0,
    timeout: float = 300,
    backend: HostBackend = "gymnasium",
    shared_process: bool = False,
    info: InfoKeys = (),
    known: Contract | None = None,
) -> Simulator:
    """Open `num_envs` environments, to run in the fastest way for `expected_steps` steps in all.

    `workers` is 0 to stay in this process, or None to decide by timing; the results are the same
    bits either way. `shared_process` says that other threads here compete for the GIL. `timeout`
    limits one step in a worker. A vector environment brings its own number of environments.
    With workers and a `known` contract, no environment is made in this process.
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
        return VectorAdapter(source.make(num_envs=num_envs, threads=cores), info)
    automatic = workers is None
    if known and workers:
        return _open_workers(source, known, num_envs, workers, timeout)

    # A probe is read, timed and thrown away, so the real environments are untouched by the choice.
    with ExitStack() as cleanup:
        probe = cleanup.enter_context(closing(claim(source.make())))
        if isinstance(probe, gym.vector.VectorEnv):
            adapter = VectorAdapter(probe, info)
            cleanup.pop_all()
            return adapter
        contract = Contract.from_env(probe, info)
        if automatic and backend != "envpool" and os.name == "posix":
            with suppress(RunError):  # the real environments will meet the fault, and say where
                seconds = _time_a_step(InProcess([probe], contract))
                workers = choose_workers(seconds, num_envs, cores, expected_steps, shared_process)

    if backend == "envpool":
        return EnvPool(str(source.id), contract, num_envs, threads=cores)
    if workers:
        # Refuse a factory that always returns one object: in a worker, it would look new.
        claim(source.make()).close()
        try:
            return _open_workers(source, contract, num_envs, workers, timeout)
        except InputError, RunError:
            if not automatic:
                raise
    return InProcess.make(source, contract, Buffers.allocate(contract, num_envs))


def _open_workers(
    source: EnvSource, contract: Contract, num_envs: int, workers: int, timeout: float
) -> Simulator:
    from steadygrad.envs.host.workers import Workers  # it cannot be imported on Windows

    return Workers(source, contract, num_envs, min(workers, num_envs), timeout)


def choose_workers(
    step_seconds: float, num_envs: int, cores: int, expected_steps: int, shared_process: bool
) -> int:
    """Return the number of workers, perhaps 0, that should finish soonest."""
    rounds = expected_steps / num_envs

    def seconds(workers: int) -> float:
        if workers == 0:
            # Threads take turns with the GIL, and there is at least one other.
            return expected_steps * step_seconds * (2 if shared_process else 1)
        messaging = _WAKE_SECONDS + workers * _MESSAGE_SECONDS
        stepping = math.ceil(num_envs / workers) * step_seconds
        return _WORKER_START_SECONDS + rounds * (stepping + messaging)

    return min(range(min(cores, num_envs) + 1), key=seconds)


def envpool_is_faster(source: EnvSource, expected_steps: int) -> bool:
    return (
        source.id in SAME_TASKS
        and not source.args
        and expected_steps >= ENVPOOL_MIN_STEPS
        and importlib.util.find_spec("envpool") is not None
    )


def _time_a_step(simulator: InProcess) -> float:
    """Return the seconds for one step of one environment, under random legal actions."""
    rng = np.random.default_rng(0)
    step, paused = simulator.reset(np.zeros(1, int)), np.zeros(1, bool)
    durations: list[float] = []
    while len(durations) < 3 or (len(durations) < _TIMED_STEPS and sum(durations) < _TIMED_SECONDS):
        actions = simulator.random_actions(step, rng)
        began = time.perf_counter()
        step = simulator.step(actions)
        stepped = time.perf_counter()
        simulator.step(
            actions, active=paused
        )  # the fixed cost of a call, which workers do not save
        durations.append((stepped - began) - (time.perf_counter() - stepped))
    # The extremes are warm-ups and interruptions.
    return max(float(np.mean(sorted(durations)[1:-1])), 0.0)
