"""Proximal policy optimisation (Schulman et al. 2017), with its clip or with its KL penalty."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.estimators.base import PerRow
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.schedules import Scalar
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Sample, Surrogate

PENALTY_FACTOR = 1.5
# A long quiet spell must not shrink β so far that it cannot come back in time.
PENALTY_RANGE = 1e-2, 1e4


def clipped_objective(ratio: PerRow, advantage: PerRow, epsilon: Scalar) -> PerRow:
    """min(ρÂ, clip(ρ, 1 − ε, 1 + ε) Â)."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage)


class PPO(UpdateRule, eqx.Module):
    """Ascends the clipped objective. With a `target_kl`, it stops once a minibatch is past it."""

    clip: Scalar = 0.2
    target_kl: Scalar | None = None

    def objective(self, state: Any, policy: Distribution, sample: Sample) -> PerRow:
        return clipped_objective(sample.ratio(policy), sample.advantage, self.clip)

    def correction_weight(self, policy: Distribution, sample: Sample) -> PerRow:
        """0 where the clip has removed the rest of the sample's gradient."""
        is_clipped = jnp.sign(sample.advantage) * (sample.ratio(policy) - 1) > self.clip
        return jnp.where(is_clipped, 0.0, 1.0)

    def update(
        self, state: Any, actor: TrainState[Actor], surrogate: Surrogate, key: PRNGKeyArray
    ) -> Updated:
        objective = self.corrected(state, surrogate)
        actor, metrics = surrogate.ascend(actor, objective, key, self.target_kl)
        return Updated(actor, state, metrics)


class KLPenalty(UpdateRule, eqx.Module):
    """Ascends ρÂ − β · KL. Its state is β, which adapts when KL leaves [target / 2, 2 · target]."""

    target_kl: Scalar = 0.01

    def init(self) -> Float[Array, ""]:
        return jnp.float32(1)

    def objective(self, state: Scalar, policy: Distribution, sample: Sample) -> PerRow:
        return sample.ratio(policy) * sample.advantage - state * sample.policy.kl(policy)

    def update(
        self, state: Scalar, actor: TrainState[Actor], surrogate: Surrogate, key: PRNGKeyArray
    ) -> Updated:
        actor, metrics = surrogate.ascend(actor, self.corrected(state, surrogate), key)
        kl = surrogate.mean(actor.module, lambda policy, sample: sample.policy.kl(policy))
        beta = jnp.where(kl > 2 * self.target_kl, state * PENALTY_FACTOR, state)
        beta = jnp.where(kl < self.target_kl / 2, state / PENALTY_FACTOR, beta)
        return Updated(actor, beta.clip(*PENALTY_RANGE), metrics | {"kl": kl, "kl_penalty": state})
