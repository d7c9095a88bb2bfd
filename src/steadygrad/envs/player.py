"""Playing whole episodes with a fixed policy.

Episodes are played in rounds, one in each environment. Taking the first to finish would favour
short ones.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float64, Int, PRNGKeyArray, Shaped, UInt32

from steadygrad.compiling import chosen_if, jit_for_one_core
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.host.sampler import AbandonedError
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.sampler import CompiledSampler, Position
from steadygrad.errors import RunError
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.flat import Flat
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, as_key, environment_seeds, generator, split, zeros_like
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task

STEPS_WITHOUT_A_LIMIT = 10_000
COMPILED_STEPS_AT_ONCE = 256

Act = Callable[[TimeStep, np.random.Generator], Arrays]


class Episode(NamedTuple):
    total: float
    length: int
    terminated: bool
    truncated: bool

    @property
    def ended(self) -> bool:
        """False if the player stopped it first."""
        return self.terminated or self.truncated


class Episodes(NamedTuple):
    returns: Float64[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    capped: int  # how many were stopped at the cap

    @classmethod
    def from_list(cls, episodes: list[Episode]) -> Self:
        returns = np.array([episode.total for episode in episodes])
        if not np.isfinite(returns).all():
            raise RunError("The environment gave a reward that is NaN or infinite.")
        lengths = np.array([episode.length for episode in episodes])
        return cls(returns, lengths, sum(not episode.ended for episode in episodes))


class Round:
    """One episode in each of the first `episodes` environments, as far as it has been played."""

    def __init__(self, episodes: int, num_envs: int, cap: int) -> None:
        self.steps, self.over, self.playing = 0, False, np.arange(num_envs) < episodes
        self._episodes, self._cap = episodes, cap
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self._terminated, self._truncated = np.zeros((2, num_envs), bool)

    def add(
        self,
        reward: Float64[np.ndarray, " envs"],
        length: Int[np.ndarray, " envs"],
        terminated: Bool[np.ndarray, " envs"],
        truncated: Bool[np.ndarray, " envs"],
        steps: int = 1,
    ) -> None:
        """Add the totals of some steps. They must be 0 for environments that are not playing."""
        self._returns += reward
        self._lengths += length
        self._terminated |= terminated
        self._truncated |= truncated
        self.playing &= ~(terminated | truncated)
        self.steps += steps
        self.over = self.steps >= self._cap or not self.playing.any()

    def episodes(self) -> list[Episode]:
        columns = self._returns, self._lengths, self._terminated, self._truncated
        return list(
            map(Episode, *(column[: self._episodes].tolist() for column in columns), strict=True)
        )


def episode_cap(time_limit: int | None, longest_in_training: int) -> int:
    """Return the time limit, or else a power of ten from 10,000 that fits training's episodes."""
    cap = STEPS_WITHOUT_A_LIMIT
    while cap < longest_in_training:
        cap *= 10
    return time_limit or cap


def acting(policy: Policy, simulator: Simulator, greedy: bool) -> Act:
    # A mask inside the observation is left for the policy to find, since older ones ignore it.
    return lambda now, rng: policy.commands(
        now.observation, now.mask if simulator.masked else None, None if greedy else rng
    )


def random_agent(task: Task, key: PRNGKeyArray) -> Agent:
    """Return an untrained linear agent, which is random play for a compiled environment."""
    return Architecture(task, "mlp", (), (), "tanh", False, "none", False, False).build(key)


def evaluation_rngs(seed: int) -> tuple[np.random.Generator, np.random.Generator]:
    """Return the generators of the environments' seeds and of the actions."""
    return generator(seed, Stream.EVALUATION, 0), generator(seed, Stream.EVALUATION, 1)


def steps_on_host(
    act: Act,
    simulator: Simulator,
    episodes: int,
    cap: int,
    seed_rng: np.random.Generator,
    action_rng: np.random.Generator,
) -> Iterator[tuple[TimeStep, Round]]:
    """Play the episodes, and yield after each reset and each step, with the round it belongs to."""
    for left in range(episodes, 0, -simulator.num_envs):
        current = Round(left, simulator.num_envs, cap)
        now = simulator.reset(environment_seeds(seed_rng, simulator.num_envs))
        yield now, current
        while not current.over:
            now = simulator.step(act(now, action_rng), current.playing)
            current.add(now.reward, now.valid, now.terminated, now.truncated)
            yield now, current


def play_on_host(
    act: Act,
    simulator: Simulator,
    episodes: int,
    seed: int,
    cap: int,
    stopping: threading.Event | None = None,
) -> Episodes:
    played = []
    for _, current in steps_on_host(act, simulator, episodes, cap, *evaluation_rngs(seed)):
        if stopping and stopping.is_set():
            raise AbandonedError
        if current.over:
            played += current.episodes()
    return Episodes.from_list(played)


class CompiledPlayer:
    """Plays a compiled environment, many steps in each call."""

    def __init__(self, env: CompiledEnv, task: Task, envs: int) -> None:
        horizon = min(COMPILED_STEPS_AT_ONCE, task.time_limit or COMPILED_STEPS_AT_ONCE)
        self._sampler = CompiledSampler(env, task, BatchShape(envs, horizon, whole_episodes=False))
        self._num_envs, self._steps = envs, jit_for_one_core(self._collect)

    def lower(self, agent: Flat[Agent]) -> jax.stages.Lowered:
        return self._steps.lower(agent, self._blank_position, np.zeros(2, np.uint32), np.True_)

    def play(
        self,
        agent: Flat[Agent],
        episodes: int,
        seed: int,
        cap: int,
        stopping: threading.Event | None = None,
    ) -> Episodes:
        rng, played = generator(seed, Stream.EVALUATION), []
        for left in range(episodes, 0, -self._num_envs):
            current, position = Round(left, self._num_envs, cap), self._blank_position
            while not current.over:
                if stopping and stopping.is_set():
                    raise AbandonedError
                bits = rng.integers(2**32, size=2, dtype=np.uint32)
                position, rows = self._steps(agent, position, bits, np.array(current.steps == 0))
                reward, terminated, truncated = (np.asarray(x)[: cap - current.steps] for x in rows)
                ended = terminated | truncated
                # Environments restart by themselves, so count only up to the first ending.
                counted = current.playing & (ended.cumsum(0) == ended)
                total = reward.sum(0, np.float64, where=counted)
                flags = np.asarray(np.any([terminated, truncated], axis=1, where=counted))
                current.add(total, counted.sum(0), flags[0], flags[1], len(reward))
            played += current.episodes()
        return Episodes.from_list(played)

    @cached_property
    def _blank_position(self) -> Position:
        start = jax.eval_shape(lambda: self._sampler.start(as_key(np.zeros(2, np.uint32))))
        return zeros_like(start)

    def _collect(
        self, agent: Flat[Agent], position: Position, bits: UInt32[Array, "2"], fresh: Array
    ) -> tuple[Position, tuple[Shaped[Array, "time envs"], ...]]:
        start_key, action_key, env_key = split(as_key(bits), 3)
        position = chosen_if(fresh, self._sampler.start(start_key), position)
        rollout, position = self._sampler.collect(agent.tree, position, action_key, env_key)
        return position, (rollout.reward, rollout.terminated, rollout.truncated)
