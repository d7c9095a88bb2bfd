"""Finding out whether two instances of an environment can share a process.

One instance plays alone, and then plays the same seeds and actions beside another. Anything that
the two share shows as a difference.
"""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from steadygrad.envs.host.backends import random_actions
from steadygrad.envs.host.simulator import Simulator, Step
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError

# The steps after each reset. Many short rounds find what a reset shares, and a long one the rest.
ROUNDS = (2, 2, 2, 2, 2, 2, 2, 50, 200)
SECONDS = 0.2  # later rounds are left out for a slow environment


class Sharing(Enum):
    NOTHING = "nothing"
    GENERATORS = "NumPy's or Python's global random generator"
    STATE = "state"
    UNKNOWN = "unknown: it does not repeat itself"
    ONE_INSTANCE = "a simulator that allows one instance"


class Finding(NamedTuple):
    sharing: Sharing
    # For each round, a hash of what happened, which changes if the environment is changed.
    behaviour: tuple[str, ...] = ()


Round = Float[np.ndarray, " numbers"]


def find_sharing(source: EnvSource, start: Callable[[EnvSource, int], Simulator]) -> Finding:
    """`start` makes that many instances in one process."""

    def play(source: EnvSource, instances: int, rounds: int, seconds: float) -> list[Round]:
        with start(source, instances) as simulator:
            return _play(simulator, rounds, seconds)

    for sharing in (Sharing.NOTHING, Sharing.GENERATORS):
        tried = replace(source, uses_global_generators=sharing is Sharing.GENERATORS)
        if not (alone := play(tried, 1, len(ROUNDS), SECONDS)):
            return Finding(Sharing.NOTHING)  # training will meet the fault, and say where
        behaviour = tuple(map(_digest, alone))
        try:
            if _same(alone, play(tried, 2, len(alone), np.inf)):
                return Finding(sharing, behaviour)
        except (InputError, RunError):
            return Finding(Sharing.ONE_INSTANCE, behaviour)
    if _same(alone, play(tried, 1, len(alone), np.inf)):
        return Finding(Sharing.STATE, behaviour)
    return Finding(Sharing.UNKNOWN)


def _play(simulator: Simulator, rounds: int, seconds: float) -> list[Round]:
    """What the first instance saw and was paid in each round, up to any fault in a step."""
    rngs = [np.random.default_rng(instance) for instance in range(simulator.num_envs)]
    played: list[Round] = []
    deadline = time.monotonic() + seconds
    for steps in ROUNDS[:rounds]:
        now = simulator.reset(np.array([rng.integers(2**31) for rng in rngs]))
        outcomes = [outcome(now, 0)]
        for _ in range(steps):
            masks = [None] * len(rngs) if now.mask is None else now.mask[:, None]
            pairs = zip(masks, rngs, strict=True)
            each = [random_actions(simulator.actions, 1, mask, rng) for mask, rng in pairs]
            try:
                now = simulator.step(tuple(map(np.concatenate, zip(*each, strict=True))))
            except (InputError, RunError):
                return played
            outcomes.append(outcome(now, 0))
            if played and time.monotonic() > deadline:
                return played
        played.append(np.concatenate(outcomes))
    return played


def outcome(step: Step, env: int | slice) -> Round:
    """All that a step shows of some of the environments, as one vector."""
    mask = () if step.mask is None else (step.mask,)
    arrays = *step.observation, *mask, step.reward, step.terminated, step.truncated
    return np.concatenate([array[env] for array in arrays], axis=None)


def _same(first: list[Round], second: list[Round]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def _digest(numbers: Round) -> str:
    # Rounded, so that another processor's last bits seldom matter.
    fraction, exponent = np.frexp(numbers)
    return hashlib.sha256(np.ldexp(fraction.round(4), exponent).tobytes()).hexdigest()[:8]
