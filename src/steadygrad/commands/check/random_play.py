"""Playing an environment at random, and noting what it does."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from steadygrad.envs.environment import Environment
from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.player import Episode, steps_on_host
from steadygrad.envs.sharing import outcome
from steadygrad.errors import InputError
from steadygrad.randomness import Stream, environment_seeds, generator
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.parts import Part

REPLAYED_STEPS = 20


@dataclass
class RandomPlay:
    """What random play has shown. It is filled in step by step, so a fault loses nothing."""

    environment: Environment
    episodes: list[Episode] = field(default_factory=list)
    out_of_time: bool = False
    extremes: dict[Part, Arrays] = field(default_factory=dict)  # each element's least and greatest
    dtypes: set[tuple[Part, str]] = field(default_factory=set)  # of observations as they came
    rewards: set[float] = field(default_factory=set)  # enough of them to show whether they vary
    mask_source: str | None = None
    diverges_at: int | None = None  # the first step that differed when a seed was played twice

    def play(self, episodes: int, seed: int, cap: int, seconds: float) -> None:
        """Play one Gymnasium instance, through the simulator that training uses."""
        source = self.environment.source
        watched = replace(source, factory=lambda **args: self._watched(source.factory(**args)))
        rng = generator(seed, Stream.EVALUATION)
        with open_simulator(watched, 1, workers=0) as simulator:
            self.mask_source = simulator.contract.mask_source
            act, deadline = simulator.random_actions, time.monotonic() + seconds
            for now, current in steps_on_host(act, simulator, episodes, cap, rng, rng):
                self._record(now)
                self.out_of_time = current.steps > 0 and time.monotonic() > deadline
                if current.over or self.out_of_time:
                    self.episodes += current.episodes()
                if self.out_of_time:
                    break
            self._replay(simulator, seed, time.monotonic() + seconds / 4)

    def _replay(self, simulator: Simulator, seed: int, deadline: float) -> None:
        """Play one seed twice with the same actions."""
        rng = generator(seed, Stream.ENVIRONMENTS)
        seeds = environment_seeds(rng, simulator.num_envs)
        now = simulator.reset(seeds)
        outcomes, actions = [outcome(now)], list[Arrays]()
        while len(actions) < REPLAYED_STEPS and time.monotonic() < deadline:
            actions.append(simulator.random_actions(now, rng))
            outcomes.append(outcome(now := simulator.step(actions[-1])))
        for step, first in enumerate(outcomes):
            now = simulator.step(actions[step - 1]) if step else simulator.reset(seeds)
            if not np.allclose(outcome(now), first, rtol=1e-6, atol=0):
                self.diverges_at = step
                return

    def _record(self, step: TimeStep) -> None:
        if len(self.rewards) < 2:
            self.rewards.update(step.reward[step.valid].tolist())
        for index, part in enumerate(self.environment.task.observations.parts):
            ends = (x[index] for i, x in step.last_observation.items() if not step.terminated[i])
            rows = [*step.observation[index], *ends]
            rows += self.extremes.get(part, ())
            self.extremes[part] = np.min(rows, axis=0), np.max(rows, axis=0)

    def _watched(self, env: Any) -> Any:
        # A vector environment has converted its observations before we could see them.
        return _DtypeWatcher(env, self) if isinstance(env, gym.Env) else env


class _DtypeWatcher(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, play: RandomPlay) -> None:
        super().__init__(env)
        self._parts, self._seen = play.environment.task.observations.parts, play.dtypes

    def observation(self, observation: Any) -> Any:
        with suppress(InputError):  # the simulator reports what cannot be read
            for part in self._parts:
                if isinstance(leaf := part.pick(observation), np.ndarray):
                    self._seen.add((part, leaf.dtype.name))
        return observation
