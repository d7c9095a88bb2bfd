"""Playing an environment at random, and noting what it does."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from jaxtyping import Bool

from steadygrad.envs.environment import Environment
from steadygrad.envs.host.backends import open_simulator, random_actions
from steadygrad.envs.host.simulator import Simulator, Step
from steadygrad.envs.sharing import outcome
from steadygrad.errors import InputError
from steadygrad.randomness import Stream, environment_seeds, generator
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.parts import Part

REPLAYED_STEPS = 20


class Episode(NamedTuple):
    total: float
    length: int
    terminated: bool
    truncated: bool

    @property
    def ended(self) -> bool:
        """If not, it was stopped at a cap."""
        return self.terminated or self.truncated


@dataclass
class Trial:
    """It fills up as it plays, so that what came before a fault is kept."""

    environment: Environment
    episodes: list[Episode] = field(default_factory=list)
    out_of_time: bool = False
    extremes: dict[Part, Arrays] = field(default_factory=dict)  # each element's least and greatest
    dtypes: set[tuple[Part, str]] = field(default_factory=set)  # of observations as they came
    rewards: set[float] = field(default_factory=set)  # enough of them to show whether they vary
    mask_source: str | None = None
    diverges_at: int | None = None  # the first step that differed when a seed was played twice

    def play(self, episodes: int, seed: int, cap: int, seconds: float) -> None:
        """Play on one copy of Gymnasium's own, through the code that training uses."""
        source = self.environment.source
        watched = replace(source, factory=lambda **args: self._watched(source.factory(**args)))
        rng = generator(seed, Stream.EVALUATION)
        with open_simulator(watched, 1, workers=0, cores=1, expected_steps=0) as simulator:
            self.mask_source = simulator.contract.mask_source
            deadline = time.monotonic() + seconds
            while len(self.episodes) < episodes and not self.out_of_time:
                playing = np.arange(simulator.num_envs) < episodes - len(self.episodes)
                self._play_round(simulator, playing, rng, cap, deadline)
            self._replay(simulator, seed, time.monotonic() + seconds / 4)

    def _play_round(
        self,
        simulator: Simulator,
        wanted: Bool[np.ndarray, " envs"],
        rng: np.random.Generator,
        cap: int,
        deadline: float,
    ) -> None:
        tally, playing = np.zeros((simulator.num_envs, len(Episode._fields))), wanted
        now = simulator.reset(environment_seeds(rng, simulator.num_envs))
        self._see(now)
        for _ in range(cap):
            actions = random_actions(simulator.actions, simulator.num_envs, now.mask, rng)
            self._see(now := simulator.step(actions, playing))
            tally += np.transpose([now.reward, now.valid, now.terminated, now.truncated])
            playing = playing & ~(now.terminated | now.truncated)
            self.out_of_time = time.monotonic() > deadline
            if self.out_of_time or not playing.any():
                break
        self.episodes += [Episode(r, int(n), *map(bool, ends)) for r, n, *ends in tally[wanted]]

    def _replay(self, simulator: Simulator, seed: int, deadline: float) -> None:
        """Play one seed twice with the same actions."""
        rng = generator(seed, Stream.ENVIRONMENTS)
        seeds = environment_seeds(rng, simulator.num_envs)
        now = simulator.reset(seeds)
        outcomes, moves = [outcome(now, slice(None))], list[Arrays]()
        while len(moves) < REPLAYED_STEPS and time.monotonic() < deadline:
            moves.append(random_actions(simulator.actions, simulator.num_envs, now.mask, rng))
            outcomes.append(outcome(now := simulator.step(moves[-1]), slice(None)))
        for step, first in enumerate(outcomes):
            now = simulator.step(moves[step - 1]) if step else simulator.reset(seeds)
            if not np.allclose(outcome(now, slice(None)), first, rtol=1e-6, atol=0):
                self.diverges_at = step
                return

    def _see(self, step: Step) -> None:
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
    def __init__(self, env: gym.Env, trial: Trial) -> None:
        super().__init__(env)
        self._parts, self._seen = trial.environment.task.observations.parts, trial.dtypes

    def observation(self, observation: Any) -> Any:
        with suppress(InputError):  # the simulator reports what cannot be read
            for part in self._parts:
                if isinstance(leaf := part.pick(observation), np.ndarray):
                    self._seen.add((part, leaf.dtype.name))
        return observation
