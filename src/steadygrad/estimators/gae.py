"""Weights that lean on the critic: GAE, and the one-step TD error as its special case."""

from dataclasses import dataclass
from typing import Any

from steadygrad.estimators.base import Estimator, Terms
from steadygrad.estimators.returns import gae
from steadygrad.optim import Scalar
from steadygrad.rollout import Rollout


@dataclass
class GAE(Estimator):
    """Ψ_t = Σ_l (γλ)^l δ_{t+l}, which is δ_t at λ = 0. It is biased unless V is exact."""

    lam: Scalar = 0.95
    uses_critic = True

    def weigh(self, state: Any, rollout: Rollout) -> Terms:
        advantage = gae(
            rollout.reward,
            rollout.value,
            rollout.next_value,
            rollout.terminated,
            rollout.truncated,
            rollout.gamma,
            self.lam,
        )
        return Terms(advantage, value_target=advantage + rollout.value)
