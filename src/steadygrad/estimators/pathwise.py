"""The pathwise gradient g = ∇θa · ∇aQ(s, a), with a = μ + σξ and Q learned from replayed steps."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples, map_steps
from steadygrad.estimators.base import Estimator, PerRow, Step, Terms
from steadygrad.estimators.psi import HEAD_GAIN, Continuous, Shape, gradient_of
from steadygrad.estimators.replay import Replay, Transition
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.layers import ACTIVATIONS, Dense, initial_weights, product
from steadygrad.policies.observations import Inputs
from steadygrad.randomness import split, symmetric_uniform
from steadygrad.rollout import Rollout

TARGET_RATE = 0.02
# The policy seeks out Q's errors. So a target takes the lower twin, at an action moved this far.
CRITICS, BLUR = 2, 0.35
RECENCY = 2  # see Replay.sample
DOUBT_FLOOR = 0.5  # added to each doubt, as a share of their mean


class Guess(NamedTuple):
    value: PerRow
    doubt: PerRow  # the size of the error that it expects


class ActionValue(eqx.Module):
    """Q(s, a). Layer norm keeps it bounded where it has seen no data."""

    action: Float[Array, "dimensions units"]  # apart, so that ∇aQ skips the far wider state
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)

    def __init__(self, example: Rollout, shape: Shape, key: PRNGKeyArray) -> None:
        features, actions = example.observation.vector.shape[-1], example.policy.mean.shape[-1]
        widths, keys = [features, *shape.hidden, 2], split(key, len(shape.hidden) + 2)
        of_state, of_action = (math.sqrt(2 * n / (features + actions)) for n in (features, actions))
        gains = [of_state, *[math.sqrt(2)] * (len(shape.hidden) - 1), HEAD_GAIN]
        layers = zip(pairwise(widths), gains, keys[1:], strict=True)
        self.layers = tuple(Dense(*sizes, gain, key) for sizes, gain, key in layers)
        self.action = initial_weights(keys[0], (actions, widths[1]), of_action)
        self.activation = shape.activation

    def __call__(self, observation: Inputs, action: Continuous) -> Guess:
        x = self.layers[0](observation.vector) + product(action, self.action)
        for layer in self.layers[1:]:
            x = layer(ACTIVATIONS[self.activation](jax.nn.standardize(x)))
        return Guess(*x.T)


Twins = tuple[ActionValue, ...]


class Critics(NamedTuple):
    twins: TrainState[Twins]
    target: Float[Array, " weights"]  # a slowly moving copy, which the policy follows too
    replay: Replay

    def recall(self, key: PRNGKeyArray) -> Samples:
        return self.replay.sample(key, RECENCY)


@dataclass
class Pathwise(Estimator):
    """It has no sampled return, and so little variance. All of Q's error is bias."""

    shape: Shape
    sgd: MinibatchSGD
    replay_size: int
    lookahead: int
    limits: tuple[float, ...]  # where each action is clipped

    def init(self, example: Rollout, key: PRNGKeyArray) -> Critics:
        models = tuple(ActionValue(example, self.shape, key) for key in split(key, CRITICS))
        twins = TrainState.create(models, self.sgd.optimizer)
        return Critics(twins, twins.weights, Replay.empty(example, self.replay_size))

    def weigh(self, state: Critics, rollout: Rollout) -> Terms:
        def advantage(rows: Any) -> PerRow:
            observation, action, mean = rows
            return self._value(state, observation, action) - self._value(state, observation, mean)

        rows = rollout.observation, rollout.action.continuous, rollout.policy.mean
        return Terms(jnp.zeros_like(rollout.reward), advantage=map_steps(rollout, advantage, rows))

    def surrogate(self, state: Critics, policy: Distribution, step: Step) -> PerRow:
        action = _moved(policy, step)
        return (self.uphill(state, step.observation, action) * action).sum(-1)

    def gain(self, state: Critics, policy: Distribution, step: Step) -> PerRow:
        return self._value(state, step.observation, _moved(policy, step))

    def uphill(self, state: Critics, observation: Inputs, action: Continuous) -> Continuous:
        """∇aQ, as a constant. Beyond a bound it is the bound's if that leads back, and else 0."""
        action = jax.lax.stop_gradient(action)
        taken = self._clipped(action)
        uphill = gradient_of(lambda a: _mean_value(state, observation, a), taken)
        return jnp.where((action - taken) * uphill > 0, 0, uphill)

    def refit(
        self, state: Critics, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> Critics:
        """Toward a few sampled rewards and then the value of an action near the policy's mean."""
        state = state._replace(replay=state.replay.add(rollout, self.lookahead))
        optimizer = self.sgd.optimizer

        def step(critics: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], None]:
            (twins, target), (rows_key, blur_key) = critics, split(key)

            def loss(models: Twins, row: Transition) -> tuple[PerRow, None]:
                mean, taken = self._clipped(actor(row.later).mean), self._clipped(row.action)
                near = self._clipped(mean + BLUR * symmetric_uniform(blur_key, mean.shape))
                later = reduce(jnp.minimum, (q(row.later, near).value for q in twins.at(target)))
                goal = row.reward + row.discount * later
                errors = [weighted_error(q(row.observation, taken), goal) for q in models]
                return row.acted * sum(errors), None

            minibatch = state.recall(rows_key)
            twins = twins.apply_gradient(
                twins.gradient(loss, minibatch)[0] / minibatch.size, optimizer
            )
            return (twins, target + TARGET_RATE * (twins.weights - target)), None

        keys = split(key, self.sgd.epochs * self.sgd.minibatches)
        (twins, target), _ = jax.lax.scan(step, (state.twins, state.target), keys)
        return Critics(twins, target, state.replay)

    def _value(self, state: Critics, observation: Inputs, action: Continuous) -> PerRow:
        return _mean_value(state, observation, self._clipped(action))

    def _clipped(self, action: Continuous) -> Continuous:
        limits = jnp.array([self.limits], jnp.float32)
        return jnp.clip(action, -limits, limits)


def weighted_error(guess: Guess, goal: PerRow) -> PerRow:
    """Squared error that counts less where much is expected, as near a fall.

    Those few rows would drown what an action changes elsewhere. A row's weight does not depend on
    its goal, so the value still learns the mean.
    """
    error, doubt = guess.value - goal, jax.lax.stop_gradient(jnp.abs(guess.doubt))
    trust = 1 / (doubt + DOUBT_FLOOR * doubt.mean() + 1e-6)
    misjudged = guess.doubt - jax.lax.stop_gradient(jnp.abs(error))
    return trust / trust.mean() * (error**2 + misjudged**2)


def _mean_value(state: Critics, observation: Inputs, action: Continuous) -> PerRow:
    values = [q(observation, action).value for q in state.twins.at(state.target)]
    return reduce(jnp.add, values) / len(values)


def _moved(policy: Distribution, step: Step) -> Continuous:
    """The action that the step's noise selects under another policy."""
    return policy.mean + policy.std * step.policy.noise(step.action)
