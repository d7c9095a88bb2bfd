"""Stein control variates (Liu et al. 2018): g = u · (Â − ψ) + ∇θa · ∇aψ."""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import map_steps
from steadygrad.estimators.base import PerRow, PerStep, Step
from steadygrad.estimators.control_variate import ControlVariate, ratio
from steadygrad.estimators.psi import (
    Form,
    LearnedPsi,
    PsiAtStates,
    curvature,
    gradient_of,
    squared_error,
)
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.rollout import Action, Rollout


class Correction(NamedTuple):
    """The derivatives of ψ that ∇θ E_a ψ(s, a) needs. They are fixed for a whole update."""

    gradient: Float[Array, "*batch dimensions"]
    curvature: Float[Array, "*batch dimensions"] | None  # None selects the first-order form
    table: Float[Array, "*batch choices options"]

    @classmethod
    def from_psi(
        cls, psi: PsiAtStates, at: Float[Array, "rows dimensions"], order: int
    ) -> Correction:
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


class Stein(ControlVariate):
    """By Stein's identity E[u · ψ] = E[∇θa · ∇aψ], so any ψ fixed beforehand adds no bias."""

    psi: Form = eqx.field(default="mlp", static=True)
    fit: Literal["fitq", "minvar"] = eqx.field(default="minvar", static=True)
    order: int = eqx.field(default=1, static=True)

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> LearnedPsi:
        return LearnedPsi.create(self.psi, example, self.layers, self.psi_sgd, key)

    def control(
        self, state: LearnedPsi, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
        return psi_and_correction(state, rollout, rollout.action.continuous, self.order)

    def control_gain(self, state: LearnedPsi, policy: Distribution, step: Step) -> PerRow:
        """ρ (Â − ψ) + ψ(s, μ + σξ), with ξ fixed."""
        psi, correction = state(step.observation, step.policy), step.terms.extras.correction
        noise = step.policy.noise(step.action)
        if correction.curvature is None:
            moved = psi.continuous(policy.mean + policy.std * noise)
        else:  # σ must act as it does in the second-order gradient that chose the direction
            moved = psi.continuous(policy.mean + step.policy.std * noise)
            moved += (0.5 * correction.curvature * policy.std**2).sum(-1)
        return ratio(policy, step) * step.terms.weight + moved + policy.expected(correction.table)

    def refit_control(
        self,
        state: LearnedPsi,
        rollout: Rollout,
        advantage: PerStep,
        actor: Actor,
        key: PRNGKeyArray,
    ) -> LearnedPsi:
        loss = squared_error if self.fit == "fitq" else self._squared_gradient
        return state.fit(loss, rollout, advantage, self.psi_sgd, key)

    def _squared_gradient(
        self, psi: PsiAtStates, policy: Distribution, action: Action, advantage: PerRow
    ) -> PerRow:
        """MinVar's loss: |g|² in each row's own μ, log σ and logits."""
        weight = advantage - psi(action)
        correction = Correction.from_psi(psi, action.continuous, self.order)

        def surrogate(parameters: Distribution) -> jax.Array:
            moved = parameters.normalized()
            return (moved.log_prob(action) * weight + correction.surrogate(moved, action)).sum()

        g = jax.grad(surrogate)(policy)
        return (g.mean**2 + g.log_std**2).sum(-1) + (g.log_probabilities**2).sum((-2, -1))
