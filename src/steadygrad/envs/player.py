"""Playing whole episodes with a fixed policy.

Episodes are played in rounds, one in each environment. Taking the first to finish would favour
short ones.
"""

import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Float64, Int, PRNGKeyArray, Shaped, UInt32

from steadygrad.compiling import chosen_if, jit_for_one_core, undefined_as_nan
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.host.sampler import AbandonedError
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.info import InfoColumns, InfoKeys, add_steps, episode_columns
from steadygrad.envs.jax.base import CompiledEnv, info_table
from steadygrad.envs.jax.sampler import CompiledSampler, Position
from steadygrad.errors import RunError
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.flat import Flat
from steadygrad.policies.memory import blank_memory
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, as_key, environment_seeds, generator, split, zeros_like
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task

STEPS_WITHOUT_A_LIMIT = 10_000
COMPILED_STEPS_AT_ONCE = 256

Act = Callable[[TimeStep, np.random.Generator], Arrays]


class Purpose(IntEnum):
    """Where the random streams begin. A policy is never scored on the episodes that chose it."""

    SCORE = 0
    SELECTION = 2


class Episode(NamedTuple):
    total: float
    length: int
    terminated: bool
    truncated: bool
    info: Float64[np.ndarray, "3 keys"]  # its totals

    @property
    def ended(self) -> bool:
        """False if the player stopped it first."""
        return self.terminated or self.truncated


class Episodes(NamedTuple):
    returns: Float64[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    capped: int  # how many were stopped at the cap
    info: InfoColumns

    @classmethod
    def from_list(cls, episodes: list[Episode], keys: InfoKeys = ()) -> Self:
        returns = np.array([episode.total for episode in episodes])
        if not np.isfinite(returns).all():
            raise RunError("The environment gave a reward that is NaN or infinite.")
        lengths = np.array([episode.length for episode in episodes])
        info = episode_columns(np.array([episode.info for episode in episodes]), keys)
        return cls(returns, lengths, sum(not episode.ended for episode in episodes), info)


class Round:
    """One episode in each of the first `episodes` environments, as far as it has been played."""

    def __init__(self, episodes: int, num_envs: int, cap: int, keys: InfoKeys) -> None:
        self.steps, self.over, self.playing = 0, False, np.arange(num_envs) < episodes
        self._episodes, self._cap = episodes, cap
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self._terminated, self._truncated = np.zeros((2, num_envs), bool)
        self._info = [np.empty((0, num_envs, len(keys) + 1))]

    def add(
        self,
        reward: Float64[np.ndarray, " envs"],
        length: Int[np.ndarray, " envs"],
        terminated: Bool[np.ndarray, " envs"],
        truncated: Bool[np.ndarray, " envs"],
        info: Float[np.ndarray, "steps envs keys"] | None,
        steps: int = 1,
    ) -> None:
        """Add the totals of some steps. They must be 0 for environments that are not playing.

        `info` has each step's numbers, and NaN where there is none.
        """
        if info is not None:
            self._info.append(info)
        self._returns += reward
        self._lengths += length
        self._terminated |= terminated
        self._truncated |= truncated
        self.playing &= ~(terminated | truncated)
        self.steps += steps
        self.over = self.steps >= self._cap or not self.playing.any()

    def episodes(self) -> list[Episode]:
        steps = np.concatenate(self._info)
        totals = np.zeros((len(self.playing), 3, steps.shape[-1]))
        add_steps(totals, np.indices(steps.shape[:2])[1], steps)
        columns = self._returns, self._lengths, self._terminated, self._truncated
        each = map(Episode, *(column.tolist() for column in columns), totals, strict=True)
        return list(each)[: self._episodes]


def episode_cap(time_limit: int | None, longest_in_training: int) -> int:
    """Return the time limit, or else a power of ten from 10,000 that fits training's episodes."""
    cap = STEPS_WITHOUT_A_LIMIT
    while cap < longest_in_training:
        cap *= 10
    return time_limit or cap


def acting(policy: Policy, simulator: Simulator, greedy: bool) -> Act:
    memory = blank_memory(policy.memory_size, simulator.num_envs)

    def act(now: TimeStep, rng: np.random.Generator) -> Arrays:
        nonlocal memory
        # A mask inside the observation is left for the policy to find, since older ones ignore it.
        mask, sampling = now.mask if simulator.masked else None, None if greedy else rng
        command, memory = policy.commands(now.observation, mask, sampling, now.carried(memory))
        return command

    return act


def random_agent(task: Task, key: PRNGKeyArray) -> Agent:
    """Return an untrained linear agent, which is random play for a compiled environment."""
    return Architecture(task, "mlp", (), (), "tanh", False, "none", False, False).build(key)


def evaluation_rngs(
    seed: int, purpose: Purpose = Purpose.SCORE
) -> tuple[np.random.Generator, np.random.Generator]:
    """Return the generators of the environments' seeds and of the actions."""
    return generator(seed, Stream.EVALUATION, purpose), generator(
        seed, Stream.EVALUATION, purpose + 1
    )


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
        current = Round(left, simulator.num_envs, cap, simulator.contract.info)
        now = simulator.reset(environment_seeds(seed_rng, simulator.num_envs))
        yield now, current
        while not current.over:
            now = simulator.step(act(now, action_rng), current.playing)
            current.add(now.reward, now.valid, now.terminated, now.truncated, now.info[None])
            yield now, current


def play_on_host(
    act: Act,
    simulator: Simulator,
    episodes: int,
    seed: int,
    cap: int,
    stopping: threading.Event | None = None,
    purpose: Purpose = Purpose.SCORE,
) -> Episodes:
    played, rngs = [], evaluation_rngs(seed, purpose)
    for _, current in steps_on_host(act, simulator, episodes, cap, *rngs):
        if stopping and stopping.is_set():
            raise AbandonedError
        if current.over:
            played += current.episodes()
    return Episodes.from_list(played, simulator.contract.info)


class HostPlayer:
    """Plays on environments of its own, which `start` opens at the first use."""

    def __init__(self, start: Callable[[], Simulator]) -> None:
        self._start = start
        self._simulator: Simulator | None = None

    def play(self, agent: Flat[Agent], *arguments: Any) -> Episodes:
        """The arguments are those of `CompiledPlayer.play`."""
        simulator = self._simulator = self._simulator or self._start()
        return play_on_host(acting(Policy(agent.tree), simulator, False), simulator, *arguments)

    def close(self) -> None:
        if self._simulator:
            self._simulator.__exit__()
            self._simulator = None


class CompiledPlayer:
    """Plays a compiled environment, many steps in each call."""

    def __init__(self, env: CompiledEnv, task: Task, envs: int, keys: InfoKeys = ()) -> None:
        horizon = min(COMPILED_STEPS_AT_ONCE, task.time_limit or COMPILED_STEPS_AT_ONCE)
        self._sampler = CompiledSampler(env, task, BatchShape(envs, horizon, whole_episodes=False))
        self._num_envs, self._steps = envs, jit_for_one_core(self._collect)
        self._keys, self._blank_position = keys, cache(self._zeros)

    def lower(self, agent: Flat[Agent]) -> jax.stages.Lowered:
        return self._steps.lower(
            agent, self._blank_position(agent.tree.memory_size), np.zeros(2, np.uint32), np.True_
        )

    def play(
        self,
        agent: Flat[Agent],
        episodes: int,
        seed: int,
        cap: int,
        stopping: threading.Event | None = None,
        purpose: Purpose = Purpose.SCORE,
    ) -> Episodes:
        rng, played = evaluation_rngs(seed, purpose)[0], []
        blank = self._blank_position(agent.tree.memory_size)
        for left in range(episodes, 0, -self._num_envs):
            current, position = Round(left, self._num_envs, cap, self._keys), blank
            while not current.over:
                if stopping and stopping.is_set():
                    raise AbandonedError
                bits = rng.integers(2**32, size=2, dtype=np.uint32)
                position, rows = self._steps(agent, position, bits, np.array(current.steps == 0))
                kept = [np.asarray(x)[: cap - current.steps] for x in rows if x is not None]
                (reward, terminated, truncated), info = kept[:3], None
                ended = terminated | truncated
                # Environments restart by themselves, so count only up to the first ending.
                counted = current.playing & (ended.cumsum(0) == ended)
                total = reward.sum(0, np.float64, where=counted)
                flags = np.asarray(np.any([terminated, truncated], axis=1, where=counted))
                if kept[3:]:
                    info = np.where(counted[..., None], undefined_as_nan(kept[3]), np.nan)
                current.add(total, counted.sum(0), flags[0], flags[1], info, len(reward))
            played += current.episodes()
        return Episodes.from_list(played, self._keys)

    def in_whole_rounds(self, episodes: int) -> int:
        """Return the most episodes that cost no more than these."""
        return -(-episodes // self._num_envs) * self._num_envs

    def close(self) -> None:
        """It holds nothing, so seeds can share it."""

    def _zeros(self, memory_size: int) -> Position:
        start = jax.eval_shape(
            lambda: self._sampler.start(as_key(np.zeros(2, np.uint32)), memory_size)
        )
        return zeros_like(start)

    def _collect(
        self, agent: Flat[Agent], position: Position, bits: UInt32[Array, "2"], fresh: Array
    ) -> tuple[Position, tuple[Shaped[Array, "time envs ..."] | None, ...]]:
        start_key, action_key, env_key = split(as_key(bits), 3)
        position = chosen_if(
            fresh, self._sampler.start(start_key, agent.tree.memory_size), position
        )
        rollout, position = self._sampler.collect(agent.tree, position, action_key, env_key)
        info = info_table(rollout, self._keys)
        return position, (rollout.reward, rollout.terminated, rollout.truncated, info)
