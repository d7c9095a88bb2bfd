"""Trust region policy optimisation (Schulman et al. 2015)."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, PRNGKeyArray

from steadygrad.estimators.base import PerRow
from steadygrad.optim import MinibatchSGD, TrainState, Vector
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.schedules import Scalar
from steadygrad.updates.base import Metrics, Updated, UpdateRule
from steadygrad.updates.surrogate import Sample, Surrogate

BACKTRACK, MOST_BACKTRACKS = 0.8, 10


class TRPO(UpdateRule, eqx.Module):
    """The natural gradient step √(2δ / gᵀF⁻¹g) · F⁻¹g, shortened by a line search."""

    target_kl: Scalar = 0.015  # δ
    cg_steps: int = eqx.field(default=10, static=True)
    damping: Scalar = 0.1
    uses_sgd = False

    def update(
        self, state: Any, actor: TrainState[Actor], surrogate: Surrogate, key: PRNGKeyArray
    ) -> Updated:
        def fisher(vector: Vector) -> Vector:
            return surrogate.fisher_product(actor, vector) + self.damping * vector

        objective = self.corrected(state, surrogate)
        gradient = surrogate.gradient(actor, objective)
        direction, _ = cg(fisher, gradient, maxiter=self.cg_steps)
        # Conjugate gradients keep xᵀFx = xᵀg at every iteration, which saves a product.
        full_step = direction * jnp.sqrt(2 * self.target_kl / (direction @ gradient))

        def change(policy: Distribution, sample: Sample) -> tuple[PerRow, PerRow]:
            improvement = surrogate.gain(policy, sample) - surrogate.gain(sample.policy, sample)
            return improvement, sample.policy.kl(policy)

        def try_step(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            candidate = actor.at(actor.weights + jnp.float32(BACKTRACK) ** search[0] * full_step)
            improvement, kl = surrogate.mean(candidate, change)
            accepted = jnp.isfinite(improvement) & (improvement > 0) & (kl <= self.target_kl)
            return search[0] + 1, accepted, kl

        tries, accepted, kl = jax.lax.while_loop(
            lambda search: ~search[1] & (search[0] < MOST_BACKTRACKS),
            try_step,
            (jnp.int32(0), jnp.bool(False), jnp.float32(0)),
        )
        fraction = jnp.float32(BACKTRACK) ** (tries - 1)
        weights = jnp.where(accepted, actor.weights + fraction * full_step, actor.weights)
        metrics: Metrics = {"kl": jnp.where(accepted, kl, 0), "step_fraction": accepted * fraction}
        metrics["gradient_norm"] = jnp.linalg.norm(gradient)
        metrics["policy_loss"] = -surrogate.mean(actor.at(weights), objective)
        return Updated(replace(actor, weights=weights), state, metrics)

    def passes(self, sgd: MinibatchSGD) -> int:
        return 2 * self.cg_steps
