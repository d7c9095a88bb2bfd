"""Trust region policy optimisation (Schulman et al. 2015)."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float, Int, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.estimators.base import PerRow
from steadygrad.optim import Scalar, TrainState, Vector
from steadygrad.policies.agent import Actor
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Objective, Row

BACKTRACK = 0.8
MOST_TRIALS = 10


def fisher_product(actor: TrainState[Actor], samples: Samples, vector: Vector) -> Vector:
    """F · v, where F is the Hessian of the mean KL at the policy that chose the actions."""

    def of_block(row: Row, keep: Float[Array, " rows"]) -> Vector:
        def policy_at(weights: Vector) -> Any:
            return actor.at(weights)(row.step.observation, row.mask)

        # F = Jᵀ H J, with J the network's Jacobian and H the KL's Hessian in its outputs.
        policy, pull_back = jax.vjp(policy_at, actor.weights)
        (moved,) = jax.linear_transpose(pull_back, policy)((vector,))
        kl_slope = jax.grad(lambda other: (policy.kl(other.normalized()) * keep).sum())
        return pull_back(jax.jvp(kl_slope, (policy,), (moved,))[1])[0]

    return samples.accumulate(of_block) / samples.size


@dataclass
class TRPO(UpdateRule):
    """The natural gradient step that reaches the KL limit, shortened until it is safe."""

    max_kl: Scalar
    cg_steps: int
    damping: Scalar

    def apply(
        self, actor: TrainState[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated:
        def fisher(vector: Vector) -> Vector:
            return fisher_product(actor, objective.samples, vector) + self.damping * vector

        downhill, _ = objective.loss_gradient(actor, objective.samples, 1, objective.surrogate)
        direction, _ = cg(fisher, -downhill, maxiter=self.cg_steps)
        # Conjugate gradients keep xᵀFx = xᵀg at every iteration, which saves a product.
        full_step = direction * jnp.sqrt(2 * self.max_kl / (direction @ -downhill))

        def judge(fraction: Scalar) -> tuple[Array, Array]:
            candidate = actor.at(actor.weights + fraction * full_step)

            def per_row(row: Row) -> tuple[PerRow, PerRow]:
                new, old = candidate(row.step.observation, row.mask), row.step.policy
                return objective.gain(new, row) - objective.gain(old, row), old.kl(new)

            improvement, kl = objective.samples.mean(per_row)
            return jnp.isfinite(improvement) & (improvement > 0) & (kl <= self.max_kl), kl

        trials, accepted, kl = jax.lax.while_loop(
            lambda search: ~search[1] & (search[0] < MOST_TRIALS),
            lambda search: (search[0] + 1, *judge(_fraction(search[0]))),
            (jnp.int32(0), jnp.bool(False), jnp.float32(0)),
        )
        fraction = _fraction(trials - 1)
        weights = jnp.where(accepted, actor.weights + fraction * full_step, actor.weights)
        metrics = {"kl": jnp.where(accepted, kl, 0), "step_fraction": accepted * fraction}
        return Updated(replace(actor, weights=weights), state, metrics)


def _fraction(trial: Int[Array, ""]) -> Float[Array, ""]:
    return jnp.float32(BACKTRACK) ** trial
