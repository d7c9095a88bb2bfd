"""What all control variates share: g = ν · u · (Â − c) + a correction that restores the mean."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import map_steps
from steadygrad.estimators.base import Estimator, PerRow, PerStep, Step, Terms, checked_terms
from steadygrad.estimators.psi import InState, LearnedPsi, Shape, curvature, gradient_of
from steadygrad.optim import MinibatchSGD, Scalar
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.randomness import split
from steadygrad.rollout import Action, Rollout


class Correction(NamedTuple):
    """The derivatives of ψ that ∇θ E_a ψ(s, a) needs. They are fixed for a whole update."""

    gradient: Float[Array, "*batch dimensions"]
    curvature: Float[Array, "*batch dimensions"] | None  # None selects the first-order form
    table: Float[Array, "*batch choices options"]

    @classmethod
    def from_psi(
        cls, psi: InState, at: Float[Array, "rows dimensions"], order: int
    ) -> "Correction":
        second = curvature(psi.continuous, at) if order == 2 else None
        return cls(gradient_of(psi.continuous, at), second, psi.table)

    def surrogate(self, policy: Distribution, action: Action) -> PerRow:
        """Its gradient is ∂ψ/∂a in μ, and σξ · ∂ψ/∂a or σ² · ∂²ψ/∂a² in log σ.

        For discrete actions it is the exact sum Σ_a π(a|s) ψ(s, a).
        """
        if self.curvature is None:
            spread = self.gradient * policy.std * jax.lax.stop_gradient(policy.noise(action))
        else:
            spread = 0.5 * self.curvature * policy.std**2
        return (self.gradient * policy.mean + spread).sum(-1) + policy.expected(self.table)


def psi_and_correction(
    learned: LearnedPsi, rollout: Rollout, at: Float[Array, "time envs dimensions"], order: int
) -> tuple[PerStep, Correction]:
    """ψ of each step's action, and the correction from ψ's derivatives at the point `at`."""

    def evaluate(rows: Any) -> tuple[PerRow, Correction]:
        observation, policy, action, at = rows
        psi = learned(observation, policy)
        return psi(action), Correction.from_psi(psi, at, order)

    return map_steps(rollout, evaluate, (rollout.observation, rollout.policy, rollout.action, at))


class ControlState(NamedTuple):
    base: Any
    control: Any


class ControlExtras(NamedTuple):
    base: Terms  # as the base estimator returned them
    correction: Correction


@dataclass
class ControlVariate(Estimator):
    """Subtracts something learned from another estimator's weight Â.

    `residual` is ν; 1 adds no bias. Only the term u · Â of the base estimator is replaced.
    Whatever else its surrogate and gain hold is computed from its own terms, and added.
    """

    base: Estimator
    shape: Shape
    sgd: MinibatchSGD
    residual: Scalar

    def __post_init__(self) -> None:
        self.whole_episodes, self.uses_critic = self.base.whole_episodes, self.base.uses_critic

    @abstractmethod
    def init_control(self, example: Rollout, key: PRNGKeyArray) -> Any: ...

    @abstractmethod
    def control(
        self, state: Any, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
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
        if self._base_overrides("surrogate"):
            own = step._replace(terms=step.terms.extras.base)
            replaced = policy.log_prob(step.action) * own.terms.weight
            surrogate += self.base.surrogate(state.base, policy, own) - replaced
        return surrogate

    def gain(self, state: ControlState, policy: Distribution, step: Step) -> PerRow:
        gain = self.control_gain(state.control, policy, step)
        if self._base_overrides("surrogate") or self._base_overrides("gain"):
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

    def _base_overrides(self, method: str) -> bool:
        """The default method has only the replaced term, and would add nothing but rounding."""
        return getattr(getattr(self.base, method), "__func__", None) is not vars(Estimator)[method]


def ratio(policy: Distribution, step: Step) -> PerRow:
    """ρ: the action's probability under `policy` over that under the policy that chose it."""
    return jnp.exp(policy.log_prob(step.action) - step.policy.log_prob(step.action))
