"""An estimator applied to one batch: what every update rule, and the meter, differentiates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.compiling import chosen_if, reverse_mode_only
from steadygrad.estimators.base import Estimator, PerRow, Step, Terms, overrides
from steadygrad.estimators.control_variate import ControlExtras
from steadygrad.estimators.returns import location_and_scale
from steadygrad.optim import Loss, MinibatchSGD, TrainState, Vector
from steadygrad.policies.agent import Actor, Mask
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.observations import Inputs
from steadygrad.rollout import Action, Rollout
from steadygrad.schedules import Scalar

Normalize = Literal["none", "scale", "standard", "episode"]
LARGEST_LOG_RATIO = 30.0  # an infinite ratio would turn a clipped sample's gradient of 0 into NaN


class Sample(NamedTuple):
    """Steps of a batch, in any order. Each field starts [rows]."""

    observation: Inputs
    mask: Mask
    action: Action
    policy: Distribution  # the one that chose the action
    log_prob: PerRow  # under that policy
    value: PerRow  # the critic's, before the update
    advantage: PerRow  # Â, normalised as the recipe asks
    terms: Terms  # the estimator's, with the weight centred if Â is
    scale: PerRow  # multiplies the estimator's whole estimate

    @classmethod
    def from_rollout(
        cls, rollout: Rollout, terms: Terms, normalize: Normalize, discounted: bool
    ) -> Sample:
        advantage = terms.weight if terms.advantage is None else terms.advantage
        scale = jnp.ones_like(advantage)
        if normalize != "none":
            axis = 0 if normalize == "episode" else None
            centre, deviation = location_and_scale(advantage, rollout.valid, axis)
            scale /= deviation
            if normalize != "scale":
                advantage, terms = advantage - centre, _centred(terms, rollout, axis)
        if discounted:
            scale *= rollout.gamma**rollout.age
        seen = rollout.observation, rollout.mask, rollout.action, rollout.policy
        log_prob = rollout.policy.log_prob(rollout.action)
        return cls(*seen, log_prob, rollout.value, scale * advantage, terms, scale)

    @property
    def step(self) -> Step:
        return Step(self.observation, self.action, self.policy, self.terms)

    def ratio(self, policy: Distribution) -> PerRow:
        """ρ = π(a|s) / π_old(a|s)."""
        return jnp.exp(jnp.minimum(policy.log_prob(self.action) - self.log_prob, LARGEST_LOG_RATIO))


Objective = Callable[[Distribution, Sample], PerRow]
Metrics = dict[str, Scalar]


class StepTotals(NamedTuple):
    """Sums over the gradient steps of one update."""

    steps: Int[Array, ""]
    policy_loss: Float[Array, ""]
    gradient_norm: Float[Array, ""]

    @classmethod
    def empty(cls) -> StepTotals:
        return cls(jnp.int32(0), jnp.float32(0), jnp.float32(0))

    def add(self, loss: Scalar, norm: Scalar) -> StepTotals:
        loss, norm = jnp.float32(loss), jnp.float32(norm)
        return StepTotals(self.steps + 1, self.policy_loss + loss, self.gradient_norm + norm)

    @property
    def metrics(self) -> Metrics:
        return {
            "gradient_steps": self.steps,
            "policy_loss": self.policy_loss / self.steps,
            "gradient_norm": self.gradient_norm / self.steps,
        }


@dataclass(frozen=True)
class Surrogate:
    estimator: Estimator
    state: Any  # the estimator's
    samples: Samples  # of Sample
    # What the batch's sum is divided by: its episodes or its fixed number of steps. A number
    # that depends on the actions, such as an episode's length, would bias the gradient.
    divisor: int
    sgd: MinibatchSGD
    entropy: Scalar = 0.0  # the weight of the bonus
    # Of a value and a sample, if the critic shares the actor's trunk.
    critic_loss: Callable[[PerRow, Sample], PerRow] | None = None

    def value(self, policy: Distribution, sample: Sample) -> PerRow:
        """The estimator's surrogate, whose gradient is the sample's estimate g."""
        return sample.scale * self.estimator.surrogate(self.state, policy, sample.step)

    def correction(self, policy: Distribution, sample: Sample) -> PerRow | None:
        """A term whose gradient is ρ · (g − Â · ∇ log π), or None if that is always 0."""
        if sample.terms.advantage is None and not overrides(self.estimator, "surrogate"):
            return None
        rest = self.value(policy, sample) - policy.log_prob(sample.action) * sample.advantage
        return jax.lax.stop_gradient(sample.ratio(policy)) * rest

    def gain(self, policy: Distribution, sample: Sample) -> PerRow:
        """How good a policy looks, up to a constant, with the entropy bonus."""
        gain = sample.scale * self.estimator.gain(self.state, policy, sample.step)
        return gain + self.entropy * policy.entropy()

    def mean(self, actor: Actor, function: Callable[[Distribution, Sample], Any]) -> Any:
        """The mean over the batch of each [rows] array that `function(policy, sample)` returns."""
        return self.samples.mean(lambda s: function(actor(s.observation, s.mask), s))

    def estimate(self, actor: TrainState[Actor], samples: Samples) -> Vector:
        """The sum of g over some of the samples, with no entropy bonus."""

        def value(module: Actor, sample: Sample) -> tuple[PerRow, None]:
            return self.value(module(sample.observation, sample.mask), sample), None

        return actor.gradient(value, samples)[0]

    def gradient(self, actor: TrainState[Actor], objective: Objective) -> Vector:
        """The gradient of an objective and the entropy bonus, on the whole batch."""
        return actor.gradient(self._loss(objective), self.samples)[0] / -self.divisor

    def ascend(
        self,
        actor: TrainState[Actor],
        objective: Objective,
        key: PRNGKeyArray,
        max_kl: Scalar | None = None,
    ) -> tuple[TrainState[Actor], Metrics]:
        """Minibatch SGD on an objective and the entropy bonus, and the metrics of its steps.

        It stops at the first minibatch on which the KL from the old policy exceeds `max_kl`.
        """
        Carry = tuple[TrainState[Actor], StepTotals, Bool[Array, ""]]

        def step(carry: Carry, minibatch: Samples) -> Carry:
            actor, totals, stop = carry
            divisor, loss = self.divisor / self.sgd.minibatches, self._loss(objective)
            moved, (kl, value), norm = self.sgd.step(actor, loss, minibatch, divisor)
            after = moved, totals.add(-value / minibatch.size, norm)
            if max_kl is None:
                return *after, stop
            stop = kl / minibatch.size > max_kl
            return *chosen_if(stop, (actor, totals), after), stop

        def step_unless_stopped(carry: Carry, minibatch: Samples) -> Carry:
            return jax.lax.cond(carry[2], lambda: carry, lambda: step(carry, minibatch))

        start = actor, StepTotals.empty(), jnp.bool(False)
        each = step if max_kl is None else step_unless_stopped
        actor, totals, _ = self.sgd.run(each, start, self.samples, key)
        return actor, totals.metrics

    def fisher_product(self, actor: TrainState[Actor], vector: Vector) -> Vector:
        """F · v, where F is the Hessian of the mean KL at the actor's own policy."""

        def of_rows(sample: Sample, keep: Float[Array, " rows"]) -> Vector:
            # F = Jᵀ H J, with J the network's Jacobian and H the KL's Hessian in its outputs.
            policy, pull_back = jax.vjp(
                lambda weights: actor.at(weights)(sample.observation, sample.mask), actor.weights
            )
            (moved,) = jax.linear_transpose(pull_back, policy)((vector,))
            kl_gradient = jax.grad(lambda other: (policy.kl(other.normalized()) * keep).sum())
            return pull_back(jax.jvp(kl_gradient, (policy,), (moved,))[1])[0]

        with reverse_mode_only(True):
            return self.samples.accumulate(of_rows) / self.samples.size

    def _loss(self, objective: Objective) -> Loss:
        def loss(actor: Actor, sample: Sample) -> tuple[PerRow, tuple[PerRow, PerRow]]:
            outputs = actor.network(sample.observation)
            policy = actor.distribution(outputs, sample.mask)
            value = objective(policy, sample)
            loss = -value - self.entropy * policy.entropy()
            if self.critic_loss:
                loss += self.critic_loss(outputs[:, -1], sample)
            return loss, jax.lax.stop_gradient((sample.policy.kl(policy), value))

        return loss


def _centred(terms: Terms, rollout: Rollout, axis: int | None) -> Terms:
    """Centre the weight, and that of any estimator under a control variate."""
    extras = terms.extras
    if isinstance(extras, ControlExtras):
        extras = extras._replace(base=_centred(extras.base, rollout, axis))
    centre, _ = location_and_scale(terms.weight, rollout.valid, axis)
    return terms._replace(weight=terms.weight - centre, extras=extras)
