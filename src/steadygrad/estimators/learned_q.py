"""Weights from a learned action value: the classic actor-critic."""

from typing import Any

import equinox as eqx
from jaxtyping import PRNGKeyArray

from steadygrad.batches import map_steps
from steadygrad.estimators.base import Estimator, Terms
from steadygrad.estimators.gae import GAE
from steadygrad.estimators.psi import LearnedPsi, PsiLayers, psi_sgd_field, squared_error
from steadygrad.optim import MinibatchSGD
from steadygrad.policies.agent import Actor
from steadygrad.rollout import Rollout


class LearnedQ(Estimator, eqx.Module):
    """Ψ_t = Q(s_t, a_t), or Q(s_t, a_t) − V(s_t). It is biased unless Q is exact.

    Q is V plus a network for the advantage, fitted so that Q predicts the λ-return. Two
    separate networks would each make errors far larger than their difference.
    """

    target: GAE = eqx.field(default_factory=GAE)
    subtract_value: bool = eqx.field(default=True, static=True)
    layers: PsiLayers = eqx.field(default=PsiLayers(), static=True)
    psi_sgd: MinibatchSGD = psi_sgd_field()
    uses_critic = True

    def init(self, example: Rollout, key: PRNGKeyArray) -> LearnedPsi:
        return LearnedPsi.create("mlp", example, self.layers, self.psi_sgd, key)

    def weigh(self, state: LearnedPsi, rollout: Rollout) -> Terms:
        rows = rollout.observation, rollout.policy, rollout.action
        advantage = map_steps(rollout, lambda row: state(row[0], row[1])(row[2]), rows)
        weight = advantage if self.subtract_value else advantage + rollout.value
        return Terms(weight, self.target.weigh(None, rollout).value_target)

    def refit(
        self, state: LearnedPsi, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> LearnedPsi:
        target: Any = terms.value_target
        return state.fit(squared_error, rollout, target - rollout.value, self.psi_sgd, key)
