"""Four problems small enough to have an exact policy gradient. Each ends by termination."""

import math
from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, Int, PRNGKeyArray

from steadygrad.envs.jax.base import AsGymnasium, CompiledEnv, Transition
from steadygrad.errors import InputError


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


@dataclass(frozen=True)
class _OneStep(CompiledEnv):
    offset: float = 0.0  # added to the reward: it changes the variance, and not the gradient

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    max_episode_steps = 1

    def reset(self, key: PRNGKeyArray) -> Float[Array, "1"]:
        return jnp.zeros(1, jnp.float32)


class Bandit(_OneStep):
    """Arm 0 pays 1 and arm 1 pays 0."""

    action_space = spaces.Discrete(2)

    def step(self, state: Array, action: Int[Array, ""], key: PRNGKeyArray) -> Transition:
        return state, self.offset + jnp.where(action == 0, 1.0, 0.0), True


class GaussianBandit(_OneStep):
    """One unbounded action, whose reward is −(a − 1)²."""

    action_space = _unbounded(1)

    def step(self, state: Array, action: Float[Array, "1"], key: PRNGKeyArray) -> Transition:
        return state, self.offset - (action[0] - 1) ** 2, True


@dataclass(frozen=True)
class Chain(CompiledEnv):
    """Walk left or right along five places, from the second, for at most ten steps.

    Arriving at the first pays 0.1. Arriving at the last pays 2 and ends the episode. The state
    is the place and the time.
    """

    offset: float = 0.0  # added to every reward
    slip: float = 0.2  # the chance of moving the other way

    PAY = 0.1, 0.0, 0.0, 0.0, 2.0
    START, GOAL, STEPS = 1, 4, 10
    observation_space = spaces.MultiDiscrete([len(PAY), STEPS + 1])
    action_space = spaces.Discrete(2)
    max_episode_steps = STEPS

    def __post_init__(self) -> None:
        if not 0 <= self.slip <= 1:
            raise InputError(f"slip is a probability, so it cannot be {self.slip}.")

    def reset(self, key: PRNGKeyArray) -> Int[Array, "2"]:
        return jnp.array([self.START, 0], jnp.int32)

    def step(self, state: Int[Array, "2"], action: Int[Array, ""], key: PRNGKeyArray) -> Transition:
        right = (action == 1) ^ jax.random.bernoulli(key, self.slip)
        place, time = jnp.clip(state[0] + jnp.where(right, 1, -1), 0, self.GOAL), state[1] + 1
        reward = self.offset + jnp.array(self.PAY, jnp.float32)[place]
        return jnp.stack([place, time]), reward, (place == self.GOAL) | (time == self.STEPS)


@dataclass(frozen=True)
class LQG(CompiledEnv):
    """Push a point mass in the plane toward rest at the origin (Tucker et al. 2018).

    The state s is the position and the velocity. The observation adds the share of time gone.
    """

    offset: float = 0.0  # added to every reward
    noise: float = 0.0  # the variance added to each part of s at each step

    START, START_VARIANCE = (3.0, 4.0, 0.5, -0.5), 1e-5
    DT, ACTION_COST, STEPS = 0.05, 0.01, 100
    observation_space = _unbounded(5)
    action_space = _unbounded(2)
    max_episode_steps = STEPS

    def __post_init__(self) -> None:
        if self.noise < 0:
            raise InputError(f"noise is a variance, so it cannot be {self.noise}.")

    def reset(self, key: PRNGKeyArray) -> tuple[Float[Array, "4"], Int[Array, ""]]:
        return _jittered(jnp.array(self.START, jnp.float32), self.START_VARIANCE, key), jnp.int32(0)

    def step(self, state: Any, action: Float[Array, "2"], key: PRNGKeyArray) -> Transition:
        s, time = state
        reward = self.offset - (s**2).sum() - self.ACTION_COST * (action**2).sum()
        moved = _jittered(s + self.DT * jnp.concatenate([s[2:], action]), self.noise, key)
        return (moved, time + 1), reward, time + 1 == self.STEPS

    def observe(self, state: Any) -> Float[Array, "5"]:
        return jnp.append(state[0], state[1] / self.STEPS)


def _jittered(x: Float[Array, " size"], variance: float, key: PRNGKeyArray) -> Array:
    return x + math.sqrt(variance) * jax.random.normal(key, x.shape, x.dtype) if variance else x


PROBLEMS: dict[str, Any] = {kind.__name__: kind for kind in (Bandit, GaussianBandit, Chain, LQG)}


def make(name: str, render_mode: None = None, **args: float) -> AsGymnasium:
    """Gymnasium's entry point for `steadygrad/<name>-v0`."""
    if render_mode is not None:
        raise InputError(f"steadygrad/{name}-v0 has nothing to draw.")
    known = [field.name for field in fields(PROBLEMS[name])]
    for key, value in args.items():
        if key not in known:
            raise InputError(f"steadygrad/{name}-v0 takes {' and '.join(known)}, not {key}.")
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"{key} must be a finite number, not {value!r}.")
    return AsGymnasium(PROBLEMS[name](**args))
