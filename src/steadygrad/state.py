"""Everything that one seed carries from update to update, and so everything that it saves."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from steadygrad.envs.jax.sampler import Position
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.normalizers import Count, Normalizers
from steadygrad.rollout import Rollout
from steadygrad.updates.base import Metrics
from steadygrad.updates.diagnostics import SignalToNoise


class Clock(NamedTuple):
    updates: Int[Array, ""]
    spent: Count  # steps or episodes, as the budget counts


class Running(NamedTuple):
    """The episodes under way."""

    total: Float[Array, " envs"]
    length: Int[Array, " envs"]

    def update(self, rollout: Rollout) -> tuple[Self, Metrics]:
        """After a rollout, with the number and mean return of the episodes that it completed."""
        reward = jnp.where(rollout.valid, rollout.reward, 0).at[0].add(self.total)
        time = jnp.arange(len(reward))[:, None]

        def up_to_last(marks: Array) -> Array:
            return time <= jnp.where(marks, time, -1).max(0, keepdims=True)

        over, episodes = up_to_last(rollout.ended), rollout.completed.sum()
        counted = over & ~up_to_last(rollout.ended & ~rollout.completed)
        length = jnp.where(over[0], 0, self.length) + (rollout.valid & ~over).sum(0, jnp.int32)
        metrics: Metrics = {"episodes": episodes, "return": (reward * counted).sum() / episodes}
        return type(self)((reward * ~over).sum(0), length), metrics


class State(NamedTuple):
    keys: UInt32[Array, "streams 2"]
    clock: Clock
    position: Position | None  # of a JAX environment
    running: Running
    normalizers: Normalizers
    discounted_return: Float[Array, " envs"]  # of each episode under way, for the normaliser
    actor: TrainState[Actor]
    rule: Any
    critic: TrainState[Any] | None
    estimator: Any
    signal_to_noise: SignalToNoise
    critic_memory: Float[Array, "envs size"] | None = None  # if it has one apart from the actor's
