"""Playing whole episodes with a fixed policy.

Each environment plays one episode in a round. Taking the first to finish would favour short ones.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Float64, Int, UInt32

from steadygrad.compiling import chosen_if, jit_for_one_core
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.host.sampler import AbandonedError
from steadygrad.envs.host.simulator import Simulator, Step
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.sampler import CompiledSampler, Position
from steadygrad.errors import RunError
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, as_key, environment_seeds, generator, split, zeros_like
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task

STEPS_WITHOUT_A_LIMIT = 10_000
COMPILED_STEPS_AT_ONCE = 256

Act = Callable[[Step, np.random.Generator], Arrays]
# The rewards, the valid rows and the endings of some steps, each as [time, envs].
Steps = tuple[Float[np.ndarray, "time envs"], Bool[np.ndarray, "time envs"], np.ndarray]


class Episodes(NamedTuple):
    returns: Float64[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    capped: int  # how many were stopped at the cap


def episode_cap(time_limit: int | None, longest_in_training: int) -> int:
    """The time limit or else 10,000 steps, or the power of ten that training's episodes need."""
    cap = STEPS_WITHOUT_A_LIMIT
    while cap < longest_in_training:
        cap *= 10
    return time_limit or cap


def acting(policy: Policy, simulator: Simulator, greedy: bool) -> Act:
    # Whether a mask inside the observation counts is for the policy to say.
    return lambda now, rng: policy.commands(
        now.observation, now.mask if simulator.masked else None, None if greedy else rng
    )


def play_on_host(
    act: Act,
    simulator: Simulator,
    episodes: int,
    seed: int,
    cap: int,
    stopping: threading.Event | None = None,
) -> Episodes:
    starts, noise = (generator(seed, Stream.EVALUATION, part) for part in range(2))

    def steps(playing: Bool[np.ndarray, " envs"]) -> Iterator[Steps]:
        now = simulator.reset(environment_seeds(starts, simulator.num_envs))
        while True:
            now = simulator.step(act(now, noise), playing)
            yield now.reward[None], now.valid[None], (now.terminated | now.truncated)[None]

    return _play(steps, simulator.num_envs, episodes, cap, stopping)


class CompiledPlayer:
    def __init__(self, env: CompiledEnv, task: Task, envs: int) -> None:
        horizon = min(COMPILED_STEPS_AT_ONCE, task.time_limit or COMPILED_STEPS_AT_ONCE)
        self._sampler = CompiledSampler(env, task, BatchShape(envs, horizon, whole_episodes=False))
        self._steps = jit_for_one_core(self._collect)
        self._blank: Any = None

    def lower(self, agent: Flat[Agent]) -> jax.stages.Lowered:
        return self._steps.lower(agent, self._blank_position(), np.zeros(2, np.uint32), np.True_)

    def play(
        self,
        agent: Flat[Agent],
        episodes: int,
        seed: int,
        cap: int,
        stopping: threading.Event | None = None,
    ) -> Episodes:
        rng = generator(seed, Stream.EVALUATION)

        def steps(playing: Bool[np.ndarray, " envs"]) -> Iterator[Steps]:
            position, fresh = self._blank_position(), np.array(True)
            while True:
                bits = rng.integers(2**32, size=2, dtype=np.uint32)
                position, *rows = self._steps(agent, position, bits, fresh)
                (reward, ended), fresh = map(np.asarray, rows), np.array(False)
                yield reward, np.ones_like(ended), ended

        return _play(steps, self._sampler.plan.num_envs, episodes, cap, stopping)

    def _blank_position(self) -> Position:
        if self._blank is None:
            start = jax.eval_shape(lambda: self._sampler.start(as_key(np.zeros(2, np.uint32))))
            self._blank = zeros_like(start)
        return self._blank

    def _collect(
        self, agent: Flat[Agent], position: Position, bits: UInt32[Array, "2"], fresh: Array
    ) -> tuple[Position, Float[Array, "time envs"], Bool[Array, "time envs"]]:
        start_key, action_key, env_key = split(as_key(bits), 3)
        position = chosen_if(fresh, self._sampler.start(start_key), position)
        rollout, position = self._sampler.collect(agent.tree, position, action_key, env_key)
        return position, rollout.reward, rollout.ended


def _play(
    steps: Callable[[Bool[np.ndarray, " envs"]], Iterator[Steps]],
    envs: int,
    episodes: int,
    cap: int,
    stopping: threading.Event | None,
) -> Episodes:
    """`steps` starts a round. It is given the environments still in play, which change in place."""
    shape = -(-episodes // envs), envs
    wanted = np.arange(shape[0] * envs).reshape(shape) < episodes
    returns, lengths, unfinished = np.zeros(shape), np.zeros(shape, int), wanted.copy()
    for total, length, playing in zip(returns, lengths, unfinished, strict=True):
        left = cap
        for reward, valid, ended in steps(playing):
            if stopping and stopping.is_set():
                raise AbandonedError
            counted = valid[:left] & playing
            if len(ended) > 1:
                counted &= ended[:left].cumsum(0) == ended[:left]
            total += reward[:left].sum(0, np.float64, where=counted)
            length += counted.sum(0)
            playing &= ~ended[:left].any(0)
            if (left := left - len(ended)) <= 0 or not playing.any():
                break
    if not np.isfinite(returns).all():
        raise RunError("The environment gave a reward that is NaN or infinite.")
    return Episodes(returns[wanted], lengths[wanted], int(unfinished.sum()))
