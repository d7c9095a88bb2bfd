"""An estimator of your own: rewards to go, less their recent average at the same time step."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

import steadygrad as sg
from steadygrad.estimators.returns import discounted_sum

Sums = Float[Array, "2 steps"]  # of returns and of visits, at each step of an episode


@dataclass
class TimeBaseline(sg.Estimator):
    """Ψ_t = G_t − b_t. It is unbiased, because b comes from earlier batches alone."""

    steps: int = 1000  # later steps share the last baseline
    decay: float = 0.9
    whole_episodes = True

    def init(self, example: sg.Rollout, key: PRNGKeyArray) -> Sums:
        return jnp.zeros((2, self.steps), jnp.float32)

    def weigh(self, state: Sums, rollout: sg.Rollout) -> sg.Terms:
        returns = discounted_sum(rollout.reward, rollout.gamma, rollout.ended)
        total, visits = state[:, rollout.age.clip(max=self.steps - 1)]
        return sg.Terms(returns - total / jnp.maximum(visits, 1e-6), extras=returns)

    def refit(
        self, state: Sums, rollout: sg.Rollout, terms: sg.Terms, actor: Any, key: PRNGKeyArray
    ) -> Sums:
        seen = jnp.stack([terms.extras * rollout.valid, rollout.valid])
        return (self.decay * state).at[:, rollout.age.clip(max=self.steps - 1)].add(seen)
