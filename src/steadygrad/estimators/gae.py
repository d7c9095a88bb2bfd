"""Generalised advantage estimation (Schulman et al. 2016), and the TD error, its case at λ = 0."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from steadygrad.estimators.base import Estimator, Terms
from steadygrad.estimators.returns import Flags, Sequence, discounted_sum
from steadygrad.rollout import Rollout
from steadygrad.schedules import Scalar


def td_errors(
    rewards: Sequence, values: Sequence, next_values: Sequence, terminated: Flags, gamma: Scalar
) -> Sequence:
    """δ_t = r_t + γ V(s_{t+1}) − V(s_t), with no V(s_{t+1}) after a termination."""
    return rewards + jnp.where(terminated, 0, gamma * next_values) - values


def gae(
    rewards: Sequence,
    values: Sequence,
    next_values: Sequence,
    terminated: Flags,
    truncated: Flags,
    gamma: Scalar,
    lam: Scalar,
) -> Sequence:
    """Â_t = Σ_l (γλ)^l δ_{t+l}.

    A truncation ends the sum but still bootstraps, so `next_values` must come from the
    episode's real last observation, not from the first of the next episode.
    """
    deltas = td_errors(rewards, values, next_values, terminated, gamma)
    return discounted_sum(deltas, gamma * lam, terminated | truncated)


class GAE(Estimator, eqx.Module):
    """Weighs each step by its GAE, which is biased unless V is exact."""

    lam: Scalar = 0.95
    uses_critic = True

    def weigh(self, state: Any, rollout: Rollout) -> Terms:
        values = rollout.value, rollout.next_value
        endings = rollout.terminated, rollout.truncated
        advantage = gae(rollout.reward, *values, *endings, rollout.gamma, self.lam)
        return Terms(advantage, value_target=advantage + rollout.value)
