"""The pathwise gradient g = ∇θa · ∇aQ(s, a), with a = μ + σξ and Q learned from replayed steps."""

import math
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples, map_steps
from steadygrad.estimators.base import Estimator, PerRow, Step, Terms
from steadygrad.estimators.psi import HEAD_GAIN, Continuous, PsiLayers, gradient_of, psi_sgd_field
from steadygrad.estimators.replay import ReplayedQ, Transition
from steadygrad.optim import MinibatchSGD
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.kernels import matmul
from steadygrad.policies.layers import ACTIVATIONS, Dense, initial_weights
from steadygrad.policies.observations import Inputs
from steadygrad.randomness import split, symmetric_uniform
from steadygrad.rollout import Rollout

# The policy seeks out Q's errors. So, as in TD3, a target takes the lowest of several critics, at
# an action with smoothing noise.
CRITICS, TARGET_NOISE = 2, 0.35
RECENCY = 2  # see Replay.sample
ERROR_FLOOR = 0.5  # added to each predicted error, as a share of their mean


class Prediction(NamedTuple):
    value: PerRow
    error: PerRow  # how far it expects the value to be from its target


class QNetwork(eqx.Module):
    """Q(s, a). Layer norm keeps it bounded where it has seen no data."""

    action: Float[Array, "dimensions units"]  # apart, so that ∇aQ skips the far wider state
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)

    def __init__(self, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        features, actions = example.observation.vector.shape[-1], example.policy.mean.shape[-1]
        widths, keys = [features, *layers.hidden, 2], split(key, len(layers.hidden) + 2)
        of_state, of_action = (math.sqrt(2 * n / (features + actions)) for n in (features, actions))
        gains = [of_state, *[math.sqrt(2)] * (len(layers.hidden) - 1), HEAD_GAIN]
        each = zip(pairwise(widths), gains, keys[1:], strict=True)
        self.layers = tuple(Dense(*sizes, gain, key) for sizes, gain, key in each)
        self.action = initial_weights(keys[0], (actions, widths[1]), of_action)
        self.activation = layers.activation

    def __call__(self, observation: Inputs, action: Continuous) -> Prediction:
        x = self.layers[0](observation.vector) + matmul(action, self.action)
        for layer in self.layers[1:]:
            x = layer(ACTIVATIONS[self.activation](jax.nn.standardize(x)))
        return Prediction(*x.T)


class Pathwise(Estimator, eqx.Module):
    """It has no sampled return, and so little variance. All of Q's error is bias."""

    limits: tuple[float, ...] = eqx.field(static=True)  # 1 for each bounded action, or infinity
    layers: PsiLayers = eqx.field(default=PsiLayers((128, 128), "relu"), static=True)
    psi_sgd: MinibatchSGD = psi_sgd_field()
    replay: int = eqx.field(default=200_000, static=True)
    lookahead: int = eqx.field(default=3, static=True)
    off_policy = True

    def init(self, example: Rollout, key: PRNGKeyArray) -> ReplayedQ:
        critics = tuple(QNetwork(example, self.layers, key) for key in split(key, CRITICS))
        return ReplayedQ.create(critics, self.psi_sgd, example, self.replay)

    def weigh(self, state: ReplayedQ, rollout: Rollout) -> Terms:
        def advantage(rows: Any) -> PerRow:
            observation, action, mean = rows
            return self._value(state, observation, action) - self._value(state, observation, mean)

        rows = rollout.observation, rollout.action.continuous, rollout.policy.mean
        return Terms(jnp.zeros_like(rollout.reward), advantage=map_steps(rollout, advantage, rows))

    def surrogate(self, state: ReplayedQ, policy: Distribution, step: Step) -> PerRow:
        action = _reparameterized(policy, step)
        return (self.action_gradient(state, step.observation, action) * action).sum(-1)

    def gain(self, state: ReplayedQ, policy: Distribution, step: Step) -> PerRow:
        return self._value(state, step.observation, _reparameterized(policy, step))

    def action_gradient(
        self, state: ReplayedQ, observation: Inputs, action: Continuous
    ) -> Continuous:
        """∇aQ at the clipped action, with components that push further out of bounds set to 0."""
        action = jax.lax.stop_gradient(action)
        taken = self._clip(action)
        gradient = gradient_of(lambda a: _mean_value(state, observation, a), taken)
        return jnp.where((action - taken) * gradient > 0, 0, gradient)

    def sample(self, state: ReplayedQ, key: PRNGKeyArray) -> Samples:
        """A minibatch of replayed transitions."""
        return state.replay.sample(key, RECENCY)

    def refit(
        self, state: ReplayedQ, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> ReplayedQ:
        """Fit Q to a few sampled rewards plus the value of an action near the policy's mean."""

        def td_loss(critics: Any, targets: Any, rows: Transition, key: PRNGKeyArray) -> PerRow:
            mean, taken = self._clip(actor(rows.later).mean), self._clip(rows.action)
            near = self._clip(mean + TARGET_NOISE * symmetric_uniform(key, mean.shape))
            later = reduce(jnp.minimum, (q(rows.later, near).value for q in targets))
            goal = rows.reward + rows.discount * later
            return reduce(
                jnp.add, (weighted_error(q(rows.observation, taken), goal) for q in critics)
            )

        return state.learn(rollout, td_loss, self.psi_sgd, key, self.lookahead, RECENCY)

    def _value(self, state: ReplayedQ, observation: Inputs, action: Continuous) -> PerRow:
        return _mean_value(state, observation, self._clip(action))

    def _clip(self, action: Continuous) -> Continuous:
        limits = jnp.array([self.limits], jnp.float32)
        return jnp.clip(action, -limits, limits)


def weighted_error(prediction: Prediction, goal: PerRow) -> PerRow:
    """The squared error, weighted down where a large one is predicted, as near a fall.

    Those few rows would drown what an action changes elsewhere. A row's weight does not depend on
    its goal, so the value still learns the mean.
    """
    error, predicted = prediction.value - goal, jax.lax.stop_gradient(jnp.abs(prediction.error))
    weight = 1 / (predicted + ERROR_FLOOR * predicted.mean() + 1e-6)
    misprediction = prediction.error - jax.lax.stop_gradient(jnp.abs(error))
    return weight / weight.mean() * (error**2 + misprediction**2)


def _mean_value(state: ReplayedQ, observation: Inputs, action: Continuous) -> PerRow:
    """The mean over the target networks, which the policy follows."""
    values = [q(observation, action).value for q in state.q.at(state.target)]
    return reduce(jnp.add, values) / len(values)


def _reparameterized(policy: Distribution, step: Step) -> Continuous:
    """The action that the step's noise selects under another policy."""
    return policy.mean + policy.std * step.policy.noise(step.action)
