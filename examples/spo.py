"""An update rule of your own: Simple Policy Optimization (Xie et al. 2024, arXiv 2401.16025).

steadygrad compare CartPole-v1 ppo ppo:update=spo.py:SPO
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

import steadygrad as sg


@dataclass
class SPO(sg.UpdateRule):
    """Maximises ρÂ − |Â| / 2ε · (ρ − 1)², which peaks at ρ = 1 + sign(Â) · ε.

    PPO's clip stops pushing a ratio that is past that point. This pulls it back.
    """

    epsilon: float = 0.2

    def objective(
        self, state: Any, policy: sg.Distribution, sample: sg.Sample
    ) -> Float[Array, " rows"]:
        ratio, advantage = sample.ratio(policy), sample.advantage
        return ratio * advantage - jnp.abs(advantage) / (2 * self.epsilon) * (ratio - 1) ** 2

    def metrics(self, state: Any, policy: sg.Distribution, sample: sg.Sample) -> dict[str, Array]:
        return {"ratio_deviation": jnp.abs(sample.ratio(policy) - 1)}
