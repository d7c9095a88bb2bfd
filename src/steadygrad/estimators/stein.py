"""Stein control variates (Liu et al. 2018): g = u · (Â − ψ) + ∇θa · ∇aψ."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
from jaxtyping import PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.estimators.base import PerRow, PerStep, Step
from steadygrad.estimators.control_variate import (
    ControlVariate,
    Correction,
    psi_and_correction,
    ratio,
)
from steadygrad.estimators.psi import Form, InState, LearnedPsi, Psi
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.rollout import Action, Rollout


@dataclass
class Stein(ControlVariate):
    """By Stein's identity E[u · ψ] = E[∇θa · ∇aψ], so any ψ fixed beforehand adds no bias."""

    form: Form
    fit: Literal["fitq", "minvar"]
    order: int

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> LearnedPsi:
        return LearnedPsi.fresh(self.form, example, self.shape, self.sgd, key)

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
        state, target = state.rescaled(rollout, advantage)

        def loss(model: Psi, rows: Any) -> PerRow:
            observation, policy, action, advantage = rows
            psi = model(observation, policy)
            if self.fit == "fitq":
                return (advantage - psi(action)) ** 2
            return self._squared_gradient(psi, policy, action, advantage)

        samples = Samples.from_rollout(
            rollout, (rollout.observation, rollout.policy, rollout.action, target)
        )
        return state._replace(model=self.sgd.minimize(loss, state.model, samples, key))

    def _squared_gradient(
        self, psi: InState, policy: Distribution, action: Action, advantage: PerRow
    ) -> PerRow:
        """MinVar's loss: |g|² in each row's own μ, log σ and logits."""
        weight = advantage - psi(action)
        correction = Correction.from_psi(psi, action.continuous, self.order)

        def surrogate(parameters: Distribution) -> jax.Array:
            moved = parameters.normalized()
            return (moved.log_prob(action) * weight + correction.surrogate(moved, action)).sum()

        g = jax.grad(surrogate)(policy)
        return (g.mean**2 + g.log_std**2).sum(-1) + (g.log_probabilities**2).sum((-2, -1))
