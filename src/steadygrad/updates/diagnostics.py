"""The measurements that show whether an update is healthy."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from steadygrad.batches import occupied
from steadygrad.estimators.reinforce import MovingAverage
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.rollout import Rollout
from steadygrad.updates.base import Metrics, UpdateRule
from steadygrad.updates.surrogate import Sample, Surrogate

SAMPLED_ROWS = 128
GROUPS = 4
USUAL_CLIP = 0.2


def policy_change(actor: Actor, surrogate: Surrogate, rule: UpdateRule, state: Any) -> Metrics:
    """Entropy, KL, clip fraction and the rule's own metrics, on rows spread over the batch."""

    def per_row(policy: Distribution, sample: Sample) -> dict[str, Array]:
        return {
            "entropy": policy.entropy(),
            "kl": sample.policy.kl(policy),
            "clip_fraction": jnp.abs(sample.ratio(policy) - 1) > getattr(rule, "clip", USUAL_CLIP),
        } | rule.metrics(state, policy, sample)

    return replace(surrogate, samples=surrogate.samples.spread(SAMPLED_ROWS)).mean(actor, per_row)


def critic_quality(rollout: Rollout, target: Float[Array, "time envs"]) -> Metrics:
    """How well the critic predicted this batch, before it was fitted to it."""
    error, spread = target - rollout.value, rollout.variance(target)
    explained = jnp.where(spread > 0, 1 - rollout.variance(error) / spread, jnp.nan)
    return {"value_loss": rollout.mean(error**2), "explained_variance": explained}


class SignalToNoise(NamedTuple):
    """|E g|² over the trace of Cov g, for the gradient g of a whole batch.

    Both come from how much the gradients of independent parts of a batch agree. One batch
    gives a noisy answer, so each is a moving average.
    """

    signal: MovingAverage
    noise: MovingAverage

    @classmethod
    def empty(cls) -> SignalToNoise:
        return cls(MovingAverage.empty(), MovingAverage.empty())

    @property
    def ratio(self) -> Float[Array, ""]:
        return jnp.maximum(self.signal.mean, 0) / self.noise.mean

    def update(
        self, actor: TrainState[Actor], surrogate: Surrogate, rollout: Rollout
    ) -> SignalToNoise:
        # Environments are independent. A lone environment is cut into stretches of time instead.
        taken = occupied(rollout.valid, surrogate.samples.length)
        units = taken.T if taken.shape[1] > 1 else taken
        groups = min(GROUPS, len(units))
        if groups == 1:
            return self
        each = len(units) // groups
        counts = units[: groups * each].reshape(groups, -1).sum(1)

        def gradient(span: tuple[Array, Array]) -> Float[Array, " weights"]:
            capacity = each * units.shape[1]
            rows = replace(surrogate.samples, start=span[0], count=span[1], capacity=capacity)
            return surrogate.estimate(actor, rows) * (len(units) / each / surrogate.divisor)

        gradients = jax.lax.map(gradient, (jnp.cumsum(counts) - counts, counts))
        group_variance = gradients.var(0, ddof=1).sum()
        signal = (gradients.mean(0) ** 2).sum() - group_variance / groups
        noise = group_variance * each / len(units)
        return SignalToNoise(self.signal.update(signal), self.noise.update(noise))
