"""A ring buffer of recent steps, and TD learning of a Q from them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.normalizers import Normalizers
from steadygrad.policies.observations import Inputs, restandardized, unstandardized
from steadygrad.randomness import split, symmetric_uniform
from steadygrad.rollout import Rollout

MINIBATCH = 128
TARGET_RATE = 0.02


class Transition(NamedTuple):
    """The value of the action is `reward` plus `discount` times that of `later`."""

    observation: Inputs
    action: Float[Array, "rows dimensions"]
    reward: Float[Array, " rows"]
    discount: Float[Array, " rows"]
    later: Inputs
    acted: Bool[Array, " rows"]  # False for an observation at which a rollout was cut off


class Replay(NamedTuple):
    """Rows are kept in raw units, since the normalisers move on. Each observation is kept once."""

    rows: Transition  # `later` is the slot of that observation
    normalizers: Normalizers  # of the latest rollout
    head: Int[Array, ""]  # where the next row goes
    filled: Int[Array, ""]

    @classmethod
    def empty(cls, example: Rollout, size: int) -> Replay:
        shapes, _ = jax.eval_shape(lambda: _rows(example, 1))
        rows = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), shapes)
        return cls(rows, example.normalizers, jnp.int32(0), jnp.int32(0))

    def add(self, rollout: Rollout, lookahead: int = 1) -> Replay:
        """A row's `later` comes after it, and so is never overwritten before it."""
        size, (new, real) = len(self.rows.reward), _rows(rollout, lookahead)
        place, count = jnp.cumsum(real) - 1, real.sum()
        slot = jnp.where(real & (place >= count - size), (self.head + place) % size, size)
        rows = jax.tree.map(
            lambda stored, fresh: stored.at[slot].set(fresh, mode="drop"),
            self.rows,
            new._replace(later=slot[new.later]),  # type: ignore[arg-type]
        )
        head, filled = (self.head + count) % size, jnp.minimum(self.filled + count, size)
        return Replay(rows, rollout.normalizers, head, filled)

    def sample(self, key: PRNGKeyArray, recency: int = 1) -> Samples:
        """Transitions in the latest units. Their age is a uniform share to the power `recency`."""
        share = ((1 + symmetric_uniform(key, (MINIBATCH,))) / 2) ** recency
        slots = (self.head - 1 - (share * self.filled).astype(jnp.int32)) % len(self.rows.reward)
        rows = jax.tree.map(lambda leaf: leaf[slots], self.rows)
        later = jax.tree.map(lambda leaf: leaf[rows.later], self.rows.observation)
        moments, unit = self.normalizers.observations, self.normalizers.reward_unit
        rows = rows._replace(
            observation=restandardized(moments, rows.observation),
            reward=rows.reward / unit,
            later=restandardized(moments, later),
        )
        return Samples.whole(rows)


class ReplayedQ(NamedTuple):
    q: TrainState
    target: Float[Array, " weights"]  # of the target network, which follows Q slowly
    replay: Replay

    @classmethod
    def create(cls, network: Any, sgd: MinibatchSGD, example: Rollout, size: int) -> ReplayedQ:
        q = sgd.init(network)
        return cls(q, q.weights, Replay.empty(example, size))

    def learn(
        self,
        rollout: Rollout,
        td_loss: Callable[[Any, Any, Transition, PRNGKeyArray], Float[Array, " rows"]],
        sgd: MinibatchSGD,
        key: PRNGKeyArray,
        lookahead: int = 1,
        recency: int = 1,
    ) -> ReplayedQ:
        """Store the rollout, then lower `td_loss(Q, target network, transitions, key)`."""
        replay = self.replay.add(rollout, lookahead)

        def step(carry: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], None]:
            (q, target), (rows_key, loss_key) = carry, split(key)

            def loss(network: Any, rows: Transition) -> tuple[Array, None]:
                return rows.acted * td_loss(network, q.at(target), rows, loss_key), None

            moved, *_ = sgd.step(q, loss, replay.sample(rows_key, recency))
            return (moved, target + TARGET_RATE * (moved.weights - target)), None

        keys = split(key, sgd.epochs * sgd.minibatches)
        return ReplayedQ(*jax.lax.scan(step, (self.q, self.target), keys)[0], replay)


def _rows(rollout: Rollout, lookahead: int) -> tuple[Transition, Bool[Array, " rows"]]:
    """The steps and then the last observations, which lead to themselves, and which are real."""
    steps, slots = rollout.reward.size, len(rollout.last_step)

    def joined(each_step: Array, each_last: Array | float) -> Array:
        flat = each_step.reshape(steps, *each_step.shape[2:])
        return jnp.concatenate([flat, jnp.full((slots, *flat.shape[1:]), each_last, flat.dtype)])

    own, last = jnp.arange(steps).reshape(rollout.reward.shape), steps + jnp.arange(slots)
    following = joined(jnp.where(rollout.terminated, own, rollout.following(own, last)), last)
    first_reward = joined(rollout.reward * rollout.normalizers.reward_unit, 0)
    first_discount = joined(jnp.where(rollout.terminated, 0, rollout.gamma).astype(jnp.float32), 1)

    reward, discount, later = first_reward, first_discount, following
    for _ in range(lookahead - 1):
        reward = first_reward + first_discount * reward[following]
        discount, later = first_discount * discount[following], later[following]

    inputs = jax.tree.map(joined, rollout.observation, rollout.last_observation)
    observation = unstandardized(rollout.normalizers.observations, inputs)
    action, acted = joined(rollout.action.continuous, 0), joined(rollout.valid, False)
    used = rollout.valid.ravel().at[rollout.last_step].get(mode="fill", fill_value=False)
    rows = Transition(observation, action, reward, discount, later, acted)  # type: ignore[arg-type]
    return rows, joined(rollout.valid, used)
