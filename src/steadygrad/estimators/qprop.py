"""Q-Prop (Gu et al. 2017): g = u · (Â − ηĀ) + η · ∇θμ · ∇aQ, with Ā = ∇aQ(s, μ) · (a − μ)."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from steadygrad.batches import map_steps
from steadygrad.estimators.base import PerRow, PerStep
from steadygrad.estimators.control_variate import ControlVariate
from steadygrad.estimators.psi import Mlp, gradient_of
from steadygrad.estimators.replay import ReplayedQ, Transition
from steadygrad.estimators.stein import Correction
from steadygrad.policies.agent import Actor
from steadygrad.rollout import Rollout


class QProp(ControlVariate):
    """η = 1 adds no bias. The other two rules depend on the sample, and do."""

    eta: Literal["one", "conservative", "aggressive"] = eqx.field(default="one", static=True)
    replay: int = eqx.field(default=50_000, static=True)

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> ReplayedQ:
        return ReplayedQ.create(Mlp(example, self.layers, key), self.psi_sgd, example, self.replay)

    def control(
        self, state: ReplayedQ, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
        policy = rollout.policy
        tangent = map_steps(
            rollout,
            lambda rows: gradient_of(state.q.module(*rows), rows[1].mean),
            (rollout.observation, policy),
        )
        linear = (tangent * (rollout.action.continuous - policy.mean)).sum(-1)
        agreement = jnp.sign(advantage * linear)
        eta = {
            "one": jnp.ones_like(linear),
            "conservative": jnp.maximum(agreement, 0),
            "aggressive": agreement,
        }[self.eta]
        flat, no_table = jnp.zeros_like(tangent), jnp.zeros_like(policy.log_probabilities)
        return eta * linear, Correction(eta[..., None] * tangent, flat, no_table)

    def refit_control(
        self,
        state: ReplayedQ,
        rollout: Rollout,
        advantage: PerStep,
        actor: Actor,
        key: PRNGKeyArray,
    ) -> ReplayedQ:
        def td_loss(q: Mlp, target: Mlp, rows: Transition, key: PRNGKeyArray) -> PerRow:
            policy = actor(rows.later)
            goal = rows.reward + rows.discount * target(rows.later, policy)(policy.mean)
            return (goal - q(rows.observation, policy)(rows.action)) ** 2

        return state.learn(rollout, td_loss, self.psi_sgd, key)
