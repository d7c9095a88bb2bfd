"""An estimator applied to one batch: what every update rule, and the meter, differentiates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from steadygrad.batches import Samples
from steadygrad.estimators.base import Estimator, PerRow, Step, Terms
from steadygrad.estimators.control_variate import ControlExtras
from steadygrad.estimators.returns import location_and_scale
from steadygrad.optim import Scalar, TrainState, Vector
from steadygrad.policies.agent import Actor, Mask
from steadygrad.policies.distributions import Distribution
from steadygrad.rollout import Rollout

Normalize = Literal["none", "scale", "standard", "episode"]


class Row(NamedTuple):
    step: Step
    mask: Mask
    log_prob: PerRow  # under the policy that chose the action
    advantage: PerRow  # centred if the weights are
    shift: PerRow  # subtracted from the weight
    scale: PerRow  # multiplies the row's whole estimate, any correction included

    @classmethod
    def from_rollout(
        cls, rollout: Rollout, terms: Terms, normalize: Normalize, discounted: bool
    ) -> "Row":
        advantage = terms.weight if terms.advantage is None else terms.advantage
        shift, scale = jnp.zeros_like(advantage), jnp.ones_like(advantage)
        if normalize != "none":
            axis = 0 if normalize == "episode" else None
            centre, deviation = location_and_scale(advantage, rollout.valid, axis)
            scale /= deviation
            if normalize != "scale":
                advantage -= centre
                shift += location_and_scale(terms.weight, rollout.valid, axis)[0]
                terms = _with_base_centred(terms, rollout, axis)
        if discounted:
            scale *= rollout.gamma**rollout.age
        step = Step(rollout.observation, rollout.action, rollout.policy, terms)
        log_prob = rollout.policy.log_prob(rollout.action)
        return cls(step, rollout.mask, log_prob, advantage, shift, scale)

    def ratio(self, policy: Distribution) -> PerRow:
        """ρ: how much more likely the action has become."""
        return jnp.exp(policy.log_prob(self.step.action) - self.log_prob)

    def centred(self) -> Step:
        terms = self.step.terms
        return self.step._replace(terms=terms._replace(weight=terms.weight - self.shift))


def _with_base_centred(terms: Terms, rollout: Rollout, axis: int | None) -> Terms:
    """Centre the weight of the estimator under a control variate, as it is without one."""
    if not isinstance(terms.extras, ControlExtras):
        return terms
    base = _with_base_centred(terms.extras.base, rollout, axis)
    weight = base.weight - location_and_scale(base.weight, rollout.valid, axis)[0]
    return terms._replace(extras=terms.extras._replace(base=base._replace(weight=weight)))


@dataclass(frozen=True)
class Objective:
    estimator: Estimator
    state: Any
    samples: Samples  # of Row
    # What the batch's sum is divided by: its episodes or its fixed number of steps. A number
    # that depends on the actions, such as an episode's length, would bias the gradient.
    divisor: int
    entropy: Scalar = 0.0
    value_coef: Scalar | None = None  # set if the critic shares the actor's trunk

    def surrogate(self, policy: Distribution, row: Row) -> PerRow:
        """Its gradient is the row's estimate g."""
        return row.scale * self.estimator.surrogate(self.state, policy, row.centred())

    def gain(self, policy: Distribution, row: Row) -> PerRow:
        gain = row.scale * self.estimator.gain(self.state, policy, row.centred())
        return gain + self.entropy * policy.entropy()

    def estimate(self, actor: TrainState[Actor], samples: Samples) -> Vector:
        """The sum of g over some of the rows, with no entropy bonus."""

        def surrogate(module: Actor, row: Row) -> tuple[PerRow, None]:
            return self.surrogate(module(row.step.observation, row.mask), row), None

        return actor.gradient(surrogate, samples)[0]

    def loss_gradient(
        self,
        actor: TrainState[Actor],
        minibatch: Samples,
        minibatches: int,
        reward: Callable[[Distribution, Row], PerRow],
    ) -> tuple[Vector, Scalar]:
        """The gradient of −(reward + entropy bonus) on a minibatch, and its mean KL."""

        def loss(module: Actor, row: Row) -> tuple[PerRow, PerRow]:
            outputs = module.network(row.step.observation)
            policy = module.distribution(outputs, row.mask)
            loss = -reward(policy, row) - self.entropy * policy.entropy()
            target = row.step.terms.value_target
            if self.value_coef is not None and target is not None:
                loss += self.value_coef * (outputs[:, -1] - target) ** 2
            return loss, jax.lax.stop_gradient(row.step.policy.kl(policy))

        gradient, kl = actor.gradient(loss, minibatch)
        return gradient * (minibatches / self.divisor), kl / minibatch.size

    def mean_kl(self, actor: Actor) -> Scalar:
        """KL(old ‖ new) over the whole batch."""
        return self.samples.mean(
            lambda row: row.step.policy.kl(actor(row.step.observation, row.mask))
        )
