"""Trajectory-wise control variates (Cheng et al. 2019), carried into GAE.

g = u_t · Σ_l (γλ)^l (δ_{t+l} − ψ_{t+l}) + ∇θ E_a ψ(s_t, a)
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.estimators.base import PerRow, PerStep, Step
from steadygrad.estimators.control_variate import ControlVariate
from steadygrad.estimators.psi import LearnedPsi, Psi
from steadygrad.estimators.returns import discounted_sum
from steadygrad.estimators.stein import Correction, psi_and_correction
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.rollout import Rollout
from steadygrad.schedules import Scalar


class Trajectory(ControlVariate):
    """ψ has mean 0 in every state, so subtracting it at later steps needs no correction.

    That removes the noise of future actions, which Stein's identity alone cannot reach.
    """

    lam: Scalar = 1.0  # the base estimator's λ: 1 for rewards to go

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> LearnedPsi:
        return LearnedPsi.create("centred", example, self.layers, self.psi_sgd, key)

    def control(
        self, state: LearnedPsi, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
        psi, correction = psi_and_correction(state, rollout, rollout.policy.mean, order=2)
        return discounted_sum(psi, rollout.gamma * self.lam, rollout.ended), correction

    def control_surrogate(self, policy: Distribution, step: Step) -> PerRow:
        # ψ is quadratic, and stays centred on the old mean, so this term makes E_a ψ exact.
        curvature = step.terms.extras.correction.curvature
        drift = 0.5 * curvature * (policy.mean - step.policy.mean) ** 2
        return super().control_surrogate(policy, step) + drift.sum(-1)

    def refit_control(
        self,
        state: LearnedPsi,
        rollout: Rollout,
        advantage: PerStep,
        actor: Actor,
        key: PRNGKeyArray,
    ) -> LearnedPsi:
        """Minimise the squared sum above. It runs over time, so a row is a whole environment."""
        state, target = state.rescaled(rollout, advantage)
        time, num_envs = rollout.reward.shape

        def loss(model: Psi, rows: Any) -> Float[Array, " envs"]:
            steps, target, ended, valid = rows
            flat = jax.tree.map(lambda x: x.reshape(len(x) * time, *x.shape[2:]), steps)
            psi = jnp.where(valid, model(flat[0], flat[1])(flat[2]).reshape(target.shape), 0)
            future = discounted_sum(psi.T, rollout.gamma * self.lam, ended.T).T
            return jnp.where(valid, (target - future) ** 2, 0).mean(1)

        steps = rollout.observation, rollout.policy, rollout.action
        rows = jax.tree.map(
            lambda x: x.swapaxes(0, 1), (steps, target, rollout.ended, rollout.valid)
        )
        sgd = replace(self.psi_sgd, minibatches=min(self.psi_sgd.minibatches, num_envs))
        return state._replace(model=sgd.minimize(loss, state.model, Samples.whole(rows), key))
