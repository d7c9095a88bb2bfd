"""A short spell of random play, which finds mistakes before training begins."""

import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from steadygrad.envs.environment import Environment
from steadygrad.envs.info import InfoKey, entries
from steadygrad.envs.player import STEPS_WITHOUT_A_LIMIT, evaluation_rngs, steps_on_host
from steadygrad.errors import InputError, RunError, did_you_mean

STEPS_FOR_A_RARE_KEY = 2000
SECONDS = 10.0
MOST_KEYS_LISTED = 20


@dataclass(frozen=True)
class RandomTrial:
    name: str
    episode_length: int | None  # of the first episode, if it ended
    missing: list[InfoKey]  # asked for, and never given
    given: list[str]

    @classmethod
    def play(cls, environment: Environment, whole_episode: bool = False) -> RandomTrial:
        """Play until every asked key has come and, if that is wanted, an episode has ended."""
        host, name = replace(environment, workers=environment.workers or 0), environment.source.name
        found, given = np.zeros(len(host.info), bool), dict[str, object]()
        length, cap, deadline = None, STEPS_WITHOUT_A_LIMIT, time.monotonic() + SECONDS
        try:
            with host.simulator(1, 0, 1) as simulator:
                act, rngs = simulator.random_actions, evaluation_rngs(0)
                played = steps_on_host(act, simulator, sys.maxsize, cap, *rngs)
                for steps, (now, current) in enumerate(played):
                    found |= ~np.isnan(now.info[:, :-1]).all(0)
                    given.update(entries(simulator.last_info))
                    length = length or (current.steps if now.last_observation else None)
                    has_all = found.all() or (length and steps >= STEPS_FOR_A_RARE_KEY)
                    if has_all and (length or not whole_episode):
                        break
                    if steps >= cap or time.monotonic() > deadline:
                        break
        except RunError as error:
            raise InputError(f"In a trial of {name} under random actions: {error}") from error
        # A vector environment adds keys of its own.
        names = [key for key in given if not any(p[:1] == "_" for p in key.split("."))]
        missing = [key for key, came in zip(host.info, found, strict=True) if not came]
        return cls(name, length, [key for key in missing if key.key not in given], names)

    def check_keys(self, compiled: bool) -> None:
        """Refuse a key that never came, unless it may come with an end that the trial never saw."""
        for key, reduction, _ in self.missing:
            hint, unended = did_you_mean(key, self.given), not (self.episode_length or compiled)
            if unended and reduction == "last" and not hint:
                continue
            if self.given and not hint:
                hint = f" It has {', '.join(self.given[:MOST_KEYS_LISTED])}."
            advice = "A key that is rare must be there on other steps too, as 0."
            if unended:
                advice = f"If it comes only when an episode ends, ask for {key}:last."
            raise InputError(
                f"The info of {self.name} had no {key} under random play.{hint} {advice}"
            )
