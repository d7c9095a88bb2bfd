"""A ring buffer of recent transitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from steadygrad.policies.observations import Inputs
from steadygrad.rollout import Rollout
from steadygrad.samples import Samples

MINIBATCH = 128


class Transition(NamedTuple):
    observation: Inputs
    action: Float[Array, "*batch dimensions"]
    reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    next_observation: Inputs

    @classmethod
    def of(cls, rollout: Rollout) -> "Transition":
        following = jax.tree.map(rollout.following, rollout.observation, rollout.last_observation)
        action = rollout.action.continuous
        return cls(rollout.observation, action, rollout.reward, rollout.terminated, following)


class Replay(NamedTuple):
    rows: Transition
    head: Int[Array, ""]  # where the next row goes
    filled: Int[Array, ""]

    @classmethod
    def empty(cls, example: Rollout, size: int) -> "Replay":
        shapes = jax.eval_shape(Transition.of, example)
        rows = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[2:]), x.dtype), shapes)
        return cls(rows, jnp.int32(0), jnp.int32(0))

    def including(self, rollout: Rollout) -> "Replay":
        size, new = len(self.rows.reward), Samples.of(rollout, Transition.of(rollout))
        place, count = jnp.arange(new.capacity), jnp.minimum(new.count, size).astype(jnp.int32)
        slot = jnp.where(place < count, (self.head + place) % size, size)
        rows = jax.tree.map(
            lambda stored, fresh: stored.at[slot].set(fresh[new.index], mode="drop"),
            self.rows,
            new.rows,
        )
        return Replay(rows, (self.head + count) % size, jnp.minimum(self.filled + count, size))

    def sample(self, key: PRNGKeyArray) -> Samples:
        index = jax.random.randint(key, (MINIBATCH,), 0, self.filled)
        return Samples(self.rows, index, 0, MINIBATCH, MINIBATCH)
