"""What all control variates share: g = ν · u · (Â − c) + a correction that restores the mean."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.estimators.base import Estimator, PerRow, PerStep, Step, Terms
from steadygrad.estimators.psi import InState, LearnedPsi, Shape, curvature, slope
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.trainable import Descent, Scalar
from steadygrad.randomness import split
from steadygrad.rollout import Action, Rollout
from steadygrad.samples import map_steps


class Correction(NamedTuple):
    """The derivatives of ψ that ∇θ E_a ψ(s, a) needs. They are fixed for a whole update."""

    slope: Float[Array, "*batch dimensions"]
    curvature: Float[Array, "*batch dimensions"] | None  # None selects the first-order form
    table: Float[Array, "*batch choices options"]

    @classmethod
    def of(cls, psi: InState, at: Float[Array, "rows dimensions"], order: int) -> "Correction":
        second = curvature(psi.continuous, at) if order == 2 else None
        return cls(slope(psi.continuous, at), second, psi.table)

    def surrogate(self, policy: Distribution, action: Action) -> PerRow:
        """Its gradient is ∂ψ/∂a in μ, and σξ · ∂ψ/∂a or σ² · ∂²ψ/∂a² in log σ.

        For discrete actions it is the exact sum Σ_a π(a|s) ψ(s, a).
        """
        if self.curvature is None:
            spread = self.slope * policy.std * jax.lax.stop_gradient(policy.noise(action))
        else:
            spread = 0.5 * self.curvature * policy.std**2
        return (self.slope * policy.mean + spread).sum(-1) + policy.expected(self.table)


def psi_and_correction(
    learned: LearnedPsi, rollout: Rollout, at: Float[Array, "time copies dimensions"], order: int
) -> tuple[PerStep, Correction]:
    """ψ of each step's action, and the correction from ψ's derivatives at the point `at`."""

    def evaluate(rows: Any) -> tuple[PerRow, Correction]:
        observation, policy, action, at = rows
        psi = learned(observation, policy)
        return psi(action), Correction.of(psi, at, order)

    return map_steps(rollout, evaluate, (rollout.observation, rollout.policy, rollout.action, at))


class ControlState(NamedTuple):
    base: Any
    control: Any


@dataclass
class ControlVariate(Estimator):
    """Subtracts something learned from another estimator's Â. `residual` is ν; 1 adds no bias."""

    base: Estimator
    shape: Shape
    descent: Descent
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
        advantage, value_target, *_ = self.base.weigh(state.base, rollout)
        subtracted, correction = self.control(state.control, rollout, advantage)
        return Terms(self.residual * (advantage - subtracted), value_target, advantage, correction)

    def surrogate(self, state: ControlState, policy: Distribution, step: Step) -> PerRow:
        sampled = policy.log_prob(step.action) * step.terms.weight
        return sampled + step.terms.extras.surrogate(policy, step.action)

    def refit(
        self, state: ControlState, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> ControlState:
        assert terms.advantage is not None
        keys, base_terms = split(key), Terms(terms.advantage, terms.value_target)
        return ControlState(
            self.base.refit(state.base, rollout, base_terms, actor, keys[0]),
            self.refit_control(state.control, rollout, terms.advantage, actor, keys[1]),
        )
