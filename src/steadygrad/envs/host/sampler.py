"""Rollouts from a simulator that runs outside JAX."""

import math
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float64

from steadygrad.envs.batch_shape import NEVER, BatchShape, cutoffs
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.policies.actions import draw_noise
from steadygrad.policies.agent import Agent, Decision
from steadygrad.policies.flat import Flat
from steadygrad.policies.memory import blank_memory
from steadygrad.policies.observations import from_origins
from steadygrad.randomness import Stream, environment_seeds, generator
from steadygrad.rollout import Rollout
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task

# Every new length compiles the learner again, so long episodes are padded to powers of two.
LONGEST_FIXED_LENGTH = 1024


class AbandonedError(Exception):
    """A batch was given up because the run is stopping."""


class Collected(NamedTuple):
    rollout: Rollout
    exact_reward: Float64[np.ndarray, "time envs"]  # for the logs
    info: Float64[np.ndarray, "time envs keys"]  # it means nothing in rows that are not valid


@jax.jit
def _decide(agent: Flat[Agent], observation: Any, mask: Any, noise: Any, memory: Any) -> Decision:
    return agent.tree.decide(observation, mask, noise, memory)


class HostSampler:
    """Collects rollouts from the simulator that `start` opens at the first use.

    `padded` says that rows may be padding, since vector environments spend steps on resets.
    """

    def __init__(
        self,
        start: Callable[[], Simulator],
        num_envs: int,
        padded: bool,
        task: Task,
        batch_shape: BatchShape,
        seed: int,
        stagger: int | None = None,
    ) -> None:
        self._start, self.num_envs, self._has_filler = start, num_envs, padded
        self.task, self.batch_shape, self.seed = task, batch_shape, seed
        self.stopping = threading.Event()
        self._now: TimeStep | None = None
        self._age = np.zeros(num_envs, np.int32)
        self._cutoffs = cutoffs(num_envs, stagger) if stagger else None
        self._origins: Any = None
        self._memory: Any = None  # the actor's, after the latest decision
        # Each environment needs a slot for its last observation, and one for each truncation.
        time_outs = math.ceil(batch_shape.horizon / (task.time_limit or math.inf))
        truncations = max(time_outs, 1) if stagger else time_outs
        self._slots = batch_shape.num_envs * (1 if batch_shape.whole_episodes else 1 + truncations)

    @cached_property
    def simulator(self) -> Simulator:
        return self._start()

    def close(self) -> None:
        if "simulator" in vars(self):
            self.simulator.__exit__()

    def first_observation(self) -> Arrays:
        """Begin the episodes of a run's first batch, and return their first observations."""
        starts = generator(self.seed, Stream.ENVIRONMENTS, 0)
        self._now = self.simulator.reset(environment_seeds(starts, self.num_envs))
        return self._now.observation

    def collect(self, agent: Flat[Agent], update: int) -> Collected:
        noise = generator(self.seed, Stream.ACTIONS, update)
        starts = generator(self.seed, Stream.ENVIRONMENTS, update)
        num_envs, columns = self.num_envs, self.batch_shape.num_envs
        parts = []
        cuts: dict[tuple[int, int], Arrays] = {}
        # A batch may have more episodes than there are environments to play them at once.
        for first in range(0, columns, num_envs):
            if self._now is None or self.batch_shape.whole_episodes:
                self._now = self.simulator.reset(environment_seeds(starts, num_envs))
                self._age = np.zeros(num_envs, np.int32)
            rows, cut = self._play(agent, noise, np.arange(first, first + num_envs) < columns)
            parts.append(rows)
            cuts |= {(t, first + env_index): last for (t, env_index), last in cut.items()}
        return self._assemble(parts, cuts)

    def act(self, agent: Flat[Agent], now: TimeStep, rng: np.random.Generator) -> Arrays:
        """Sample actions for the simulator, outside of any batch."""
        return self._decide(agent, now, rng)[0]

    def example_rollout(self, agent: Flat[Agent]) -> Rollout:
        """Return a rollout of the usual shapes, for compiling ahead of time."""
        task, num_envs, flags = self.task, self.num_envs, np.ones(self.num_envs, bool)
        seen = task.blank_observation(num_envs), task.blank_mask(num_envs)
        memory = blank_memory(agent.tree.memory_size, num_envs)
        decision = _decide(agent, *seen, np.zeros((num_envs, task.noise_size), np.float32), memory)
        after = TimeStep(
            *seen, np.zeros(num_envs), flags, flags, flags, {}, np.zeros((num_envs, 1))
        )
        rows = _stack([self._row(*seen, decision, after, flags)])
        return self._assemble([rows] * -(-self.batch_shape.num_envs // num_envs), {}).rollout

    def _play(
        self, agent: Flat[Agent], rng: np.random.Generator, playing: Bool[np.ndarray, " envs"]
    ) -> tuple[dict[str, Any], dict[tuple[int, int], Arrays]]:
        """Return the stacked rows, and the last observation of each episode that was cut off."""
        assert self._now is not None
        now, rows, cuts = self._now, [], {}
        whole, horizon = self.batch_shape.whole_episodes, self.batch_shape.horizon
        none = np.zeros(self.num_envs, bool)
        for t in range(horizon):
            if self.stopping.is_set():
                raise AbandonedError
            command, observation, mask, decision = self._decide(agent, now, rng)
            if self._cutoffs is None:
                now, staggered = self.simulator.step(command, playing if whole else None), none
            else:
                now, staggered = self._step_and_cut(command)
            rows.append(self._row(observation, mask, decision, now, staggered))
            ended = now.terminated | now.truncated
            self._age = (self._age + now.valid) * ~ended
            for env_index, last in now.last_observation.items():
                if not now.terminated[env_index]:
                    cuts[t, env_index] = last
            if whole and not (playing := playing & ~ended).any():
                break

        for env_index in np.flatnonzero(now.valid & ~ended).tolist():
            cuts[t, env_index] = tuple(part[env_index].copy() for part in now.observation)
            if whole:  # it has reached the cap on an episode's length
                rows[-1]["truncated"][env_index] = True
        self._now = now
        return _stack(rows), cuts

    def _decide(
        self, agent: Flat[Agent], now: TimeStep, rng: np.random.Generator
    ) -> tuple[Arrays, Arrays, Any, Decision]:
        """Return the simulator's actions, and the observation, mask and decision to record.

        That decision has the memory that it was made with.
        """
        if self._origins is None:  # they never change
            self._origins = jax.device_get(agent.tree.normalizers.origins) or ()
            self._memory = blank_memory(agent.tree.memory_size, self.num_envs)
        observation, mask = self._stored(now.observation), now.mask if self.task.masked else None
        noise, memory = draw_noise(self.task, rng, self.num_envs), now.carried(self._memory)
        decision = _decide(agent, observation, mask, noise, memory)
        self._memory, command = decision.memory, tuple(map(np.asarray, decision.command))
        return command, observation, mask, decision._replace(memory=memory)

    def _step_and_cut(self, command: Arrays) -> tuple[TimeStep, Bool[np.ndarray, " envs"]]:
        """Step, truncate the first episodes that reach their cutoffs, and return which did."""
        assert self._cutoffs is not None
        cut = self._age + 1 == self._cutoffs
        now = self.simulator.step(command, cut=cut)
        self._cutoffs[now.terminated | now.truncated] = NEVER
        if (self._cutoffs == NEVER).all():
            self._cutoffs = None
        return now, cut & now.truncated & ~now.terminated

    def _stored(self, arrays: Any) -> Arrays:
        return from_origins(self.task.observations, self._origins, arrays)

    def _row(
        self, observation: Arrays, mask: Any, decision: Decision, after: TimeStep, staggered: Any
    ) -> dict[str, Any]:
        return {
            "observation": observation,
            "mask": mask,
            "age": self._age,
            "action": decision.action,
            "policy": decision.policy,
            "value": decision.value,
            "memory": decision.memory,
            "reward": after.reward,
            "terminated": after.terminated,
            "truncated": after.truncated,
            "valid": after.valid,
            "info": after.info,
            "staggered": None if self.batch_shape.whole_episodes else staggered,
        }

    def _assemble(self, parts: list[Any], cuts: dict[tuple[int, int], Arrays]) -> Collected:
        length, columns = self.batch_shape.horizon, self.batch_shape.num_envs
        if self.batch_shape.whole_episodes and length > LONGEST_FIXED_LENGTH:
            longest = max(LONGEST_FIXED_LENGTH, *(len(part["reward"]) for part in parts))
            length = min(length, 1 << (longest - 1).bit_length())

        def side_by_side(*leaves: np.ndarray) -> np.ndarray:
            joined = np.zeros((length, columns, *leaves[0].shape[2:]), leaves[0].dtype)
            for first, leaf in zip(range(0, columns, self.num_envs), leaves, strict=True):
                joined[: len(leaf), first : first + leaf.shape[1]] = leaf[:, : columns - first]
            return joined

        rows = jax.tree.map(side_by_side, *parts)
        while self._slots < len(cuts):  # the environment truncates at times of its own
            self._slots *= 2
        last_observation = self.task.blank_observation(self._slots)
        last_step = np.full(self._slots, length * columns, np.int32)
        for slot, (t, column) in enumerate(cuts):
            last_step[slot] = t * columns + column
        if cuts:
            stored = self._stored(tuple(map(np.array, zip(*cuts.values(), strict=True))))
            for slots, rows_of_part in zip(last_observation, stored, strict=True):
                slots[: len(cuts)] = rows_of_part

        exact_reward, info = rows.pop("reward"), rows.pop("info")
        rollout = Rollout(
            **rows,
            reward=exact_reward.astype(np.float32),
            last_observation=last_observation,
            last_step=last_step,  # type: ignore[arg-type]
            padded=self.batch_shape.whole_episodes or self._has_filler,
        )
        return Collected(rollout, exact_reward, info)


def _stack(rows: list[dict[str, Any]]) -> dict[str, Any]:
    def stack(*leaves: Any) -> np.ndarray:
        if leaves[0].size == 0:  # the absent half of an action
            return np.zeros((len(leaves), *leaves[0].shape), leaves[0].dtype)
        return np.array([np.asarray(leaf) for leaf in leaves])

    return jax.tree.map(stack, *rows)
