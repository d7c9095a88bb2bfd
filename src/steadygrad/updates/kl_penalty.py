"""PPO with an adaptive KL penalty (Schulman et al. 2017)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.estimators.base import PerRow
from steadygrad.optim import MinibatchSGD, Scalar, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Objective, Row

ADJUSTMENT = 1.5
# A long quiet spell must not shrink β so far that it cannot come back in time.
PENALTY_RANGE = 1e-2, 1e4


@dataclass
class KLPenalty(UpdateRule):
    """Ascends ρΨ − β · KL, and adapts β when KL leaves [target / 2, 2 · target]."""

    sgd: MinibatchSGD
    target_kl: Scalar

    def init(self) -> Float[Array, ""]:
        return jnp.float32(1)

    def apply(
        self,
        actor: TrainState[Actor],
        state: Float[Array, ""],
        objective: Objective,
        key: PRNGKeyArray,
    ) -> Updated:
        beta = state

        def penalised(policy: Distribution, row: Row) -> PerRow:
            ratio = jax.lax.stop_gradient(row.ratio(policy))
            return ratio * objective.surrogate(policy, row) - beta * row.step.policy.kl(policy)

        def step(actor: TrainState[Actor], minibatch: Samples) -> TrainState[Actor]:
            minibatches = self.sgd.minibatches
            gradient, _ = objective.loss_gradient(actor, minibatch, minibatches, penalised)
            return actor.apply_gradient(gradient, self.sgd.optimizer)

        actor = self.sgd.run(step, actor, objective.samples, key)
        kl = objective.mean_kl(actor.module)
        adapted = jnp.where(kl > 2 * self.target_kl, beta * ADJUSTMENT, beta)
        adapted = jnp.where(kl < self.target_kl / 2, beta / ADJUSTMENT, adapted)
        return Updated(actor, adapted.clip(*PENALTY_RANGE), {"kl": kl, "kl_penalty": beta})
