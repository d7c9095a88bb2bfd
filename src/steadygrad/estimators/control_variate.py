"""What all control variates share: g = ν · u · (Â − c) + a correction that restores the mean."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from steadygrad.estimators.base import (
    Estimator,
    PerRow,
    PerStep,
    Step,
    Terms,
    checked_terms,
    overrides,
)
from steadygrad.estimators.psi import PsiLayers, psi_sgd_field
from steadygrad.optim import MinibatchSGD
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.randomness import split
from steadygrad.rollout import Rollout
from steadygrad.schedules import Scalar, as_pytree

if TYPE_CHECKING:
    from steadygrad.estimators.stein import Correction


class ControlState(NamedTuple):
    base: Any
    control: Any


class ControlExtras(NamedTuple):
    base: Terms  # as the base estimator returned them
    correction: "Correction"


class ControlVariate(Estimator, eqx.Module):
    """Subtracts something learned from another estimator's weight Â.

    `residual` is ν; 1 adds no bias. Only the term u · Â of the base estimator is replaced.
    Whatever else its surrogate and gain hold is computed from its own terms, and added.
    """

    base: Estimator = eqx.field(converter=as_pytree)
    residual: Scalar = 1.0
    layers: PsiLayers = eqx.field(default=PsiLayers(), static=True)
    psi_sgd: MinibatchSGD = psi_sgd_field()

    @property
    def whole_episodes(self) -> bool:  # type: ignore[override]
        return self.base.whole_episodes

    @property
    def uses_critic(self) -> bool:  # type: ignore[override]
        return self.base.uses_critic

    @abstractmethod
    def init_control(self, example: Rollout, key: PRNGKeyArray) -> Any: ...

    @abstractmethod
    def control(
        self, state: Any, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, "Correction"]:
        """What to subtract from each Â, and the correction that makes up for it."""

    @abstractmethod
    def refit_control(
        self, state: Any, rollout: Rollout, advantage: PerStep, actor: Actor, key: PRNGKeyArray
    ) -> Any: ...

    def init(self, example: Rollout, key: PRNGKeyArray) -> ControlState:
        keys = split(key)
        return ControlState(self.base.init(example, keys[0]), self.init_control(example, keys[1]))

    def weigh(self, state: ControlState, rollout: Rollout) -> Terms:
        base = checked_terms(self.base, state.base, rollout)
        subtracted, correction = self.control(state.control, rollout, base.weight)
        return Terms(
            self.residual * (base.weight - subtracted),
            base.value_target,
            base.weight if base.advantage is None else base.advantage,
            ControlExtras(base, correction),
        )

    def control_surrogate(self, policy: Distribution, step: Step) -> PerRow:
        """log π · ν(Â − c) plus the correction."""
        sampled = policy.log_prob(step.action) * step.terms.weight
        return sampled + step.terms.extras.correction.surrogate(policy, step.action)

    def control_gain(self, state: Any, policy: Distribution, step: Step) -> PerRow:
        """ρ · ν(Â − c) plus the correction."""
        ratio_less_log = ratio(policy, step) - policy.log_prob(step.action)
        return self.control_surrogate(policy, step) + ratio_less_log * step.terms.weight

    def surrogate(self, state: ControlState, policy: Distribution, step: Step) -> PerRow:
        surrogate = self.control_surrogate(policy, step)
        if overrides(self.base, "surrogate"):  # the default would add nothing but rounding
            own = step._replace(terms=step.terms.extras.base)
            replaced = policy.log_prob(step.action) * own.terms.weight
            surrogate += self.base.surrogate(state.base, policy, own) - replaced
        return surrogate

    def gain(self, state: ControlState, policy: Distribution, step: Step) -> PerRow:
        gain = self.control_gain(state.control, policy, step)
        if overrides(self.base, "surrogate") or overrides(self.base, "gain"):
            own = step._replace(terms=step.terms.extras.base)
            replaced = ratio(policy, step) * own.terms.weight
            gain += self.base.gain(state.base, policy, own) - replaced
        return gain

    def refit(
        self, state: ControlState, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> ControlState:
        keys, base = split(key), terms.extras.base
        return ControlState(
            self.base.refit(state.base, rollout, base, actor, keys[0]),
            self.refit_control(state.control, rollout, base.weight, actor, keys[1]),
        )


def ratio(policy: Distribution, step: Step) -> PerRow:
    """ρ: the action's probability under `policy` over that under the policy that chose it."""
    return jnp.exp(policy.log_prob(step.action) - step.policy.log_prob(step.action))
