"""Finding what the instances of an environment share, and keeping them apart.

One instance plays alone, and then plays the same seeds and actions beside another. Anything that
the two share shows as a difference.
"""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum

import gymnasium as gym
import numpy as np
from jaxtyping import Float

from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError

# The steps after each reset. Many short rounds find what a reset shares, and a long one the rest.
ROUNDS = (2, 2, 2, 2, 2, 2, 2, 50, 200)
SECONDS = 0.2  # later rounds are left out for a slow environment
MOST_PROCESSES = 128


class Sharing(Enum):
    NOTHING = "nothing"
    GENERATORS = "NumPy's or Python's global random generator"
    STATE = "state"
    UNKNOWN = "unknown: it does not repeat itself"
    ONE_INSTANCE = "a simulator that allows one instance"

    @property
    def may_be_state(self) -> bool:
        return self in (Sharing.STATE, Sharing.UNKNOWN)

    @property
    def needs_own_generators(self) -> bool:
        return self is Sharing.GENERATORS or self.may_be_state


Outcome = Float[np.ndarray, " numbers"]


def find_sharing(
    source: EnvSource, workers: int | None = 0, timeout: float = 300
) -> tuple[Sharing, tuple[str, ...]]:
    """Return what instances share, and a hash of each round, to notice changes of behaviour."""
    # If the user asks for workers, use one: a crash or a hang can only be caught there.
    workers = min(workers or 0, 1)

    def play(source: EnvSource, instances: int, rounds: int, seconds: float) -> list[Outcome]:
        with open_simulator(source, instances, workers=workers, timeout=timeout) as simulator:
            return _play(simulator, rounds, seconds)

    for sharing in (Sharing.NOTHING, Sharing.GENERATORS):
        tried = replace(source, uses_global_generators=sharing is Sharing.GENERATORS)
        if not (alone := play(tried, 1, len(ROUNDS), SECONDS)):
            return Sharing.NOTHING, ()  # training will meet the fault, and say where
        behaviour = tuple(map(_digest, alone))
        try:
            if _same(alone, play(tried, 2, len(alone), np.inf)):
                return sharing, behaviour
        except InputError, RunError:
            return Sharing.ONE_INSTANCE, behaviour
    if _same(alone, play(tried, 1, len(alone), np.inf)):
        return Sharing.STATE, behaviour
    return Sharing.UNKNOWN, ()


def interferes(source: EnvSource, other: EnvSource) -> bool:
    """Whether making and playing the other environment changes what this one does."""
    try:
        with open_simulator(source, 1, workers=0) as simulator:
            alone = _play(simulator, len(ROUNDS), SECONDS)[:-1]  # the last may be cut short
        with (
            open_simulator(source, 1, workers=0) as simulator,
            open_simulator(other, 1, workers=0) as neighbour,
        ):
            _play(neighbour, 1, np.inf)
            return not _same(alone, _play(simulator, len(alone), np.inf))
    except InputError, RunError:
        return True


def refuse_shared_subenvs(source: EnvSource, vector: gym.vector.VectorEnv) -> None:
    """Refuse a SyncVectorEnv whose sub-environments share state, as we cannot separate them."""
    if isinstance(core := vector.unwrapped, gym.vector.SyncVectorEnv) and core.num_envs > 1:
        try:
            sharing, _ = find_sharing(replace(source, factory=core.env_fns[0], args={}))
        except InputError, RunError:  # such as a function that always returns one object
            return
        if sharing is Sharing.STATE:
            raise InputError(
                f"The environments in {source.name}'s SyncVectorEnv share state, and would corrupt "
                "each other. Use an AsyncVectorEnv, or a factory of single environments."
            )


def open_apart(
    start: Callable[..., Simulator], name: str, sharing: Sharing, num_envs: int, workers: int | None
) -> Simulator:
    """Call `start` with a worker for each instance. If sharing is only suspected, that may fail."""
    if sharing is Sharing.UNKNOWN:
        if workers is None and num_envs <= MOST_PROCESSES:
            with suppress(InputError, RunError):
                return start(workers=num_envs)
        return start(workers=workers)

    problem = (
        f"Instances of {name} share {sharing.value}, so each needs a process of its own, "
        "or else envs=1."
    )
    if workers == 0:
        raise InputError(f"{problem} Leave out --workers 0.")
    if num_envs > MOST_PROCESSES:
        raise InputError(f"{problem} Use at most {MOST_PROCESSES} environments.")
    try:
        return start(workers=num_envs)
    except (InputError, RunError) as error:
        raise type(error)(f"{problem} {error}") from error


def _play(simulator: Simulator, rounds: int, seconds: float) -> list[Outcome]:
    """Return the first instance's outcomes in each round, up to any fault in a step."""
    rngs = [np.random.default_rng(instance) for instance in range(simulator.num_envs)]
    played: list[Outcome] = []
    deadline = time.monotonic() + seconds
    for steps in ROUNDS[:rounds]:
        now = simulator.reset(np.array([rng.integers(2**31) for rng in rngs]))
        outcomes = [outcome(now, 0)]
        for _ in range(steps):
            masks = [None] * len(rngs) if now.mask is None else now.mask[:, None]
            pairs = zip(masks, rngs, strict=True)
            each = [simulator.actions.sample(1, mask, rng) for mask, rng in pairs]
            try:
                now = simulator.step(tuple(map(np.concatenate, zip(*each, strict=True))))
            except InputError, RunError:
                return played
            outcomes.append(outcome(now, 0))
            if played and time.monotonic() > deadline:
                return played
        played.append(np.concatenate(outcomes))
    return played


def outcome(step: TimeStep, env: int | slice = slice(None)) -> Outcome:
    """Return the observations, masks, rewards and flags of some environments as one vector."""
    mask = () if step.mask is None else (step.mask,)
    arrays = *step.observation, *mask, step.reward, step.terminated, step.truncated
    return np.concatenate([array[env] for array in arrays], axis=None)


def _same(first: list[Outcome], second: list[Outcome]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second, strict=True))


def _digest(numbers: Outcome) -> str:
    # Rounded, so that another processor's last bits seldom matter.
    fraction, exponent = np.frexp(numbers)
    return hashlib.sha256(np.ldexp(fraction.round(4), exponent).tobytes()).hexdigest()[:8]
