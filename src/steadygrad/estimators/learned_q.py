"""Weights from a learned action value: the classic actor-critic."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import PRNGKeyArray

from steadygrad.batches import Samples, map_steps
from steadygrad.estimators.base import Estimator, PerRow, Terms
from steadygrad.estimators.gae import GAE
from steadygrad.estimators.psi import LearnedPsi, Psi, Shape
from steadygrad.optim import MinibatchSGD
from steadygrad.policies.agent import Actor
from steadygrad.rollout import Rollout


@dataclass
class LearnedQ(Estimator):
    """Ψ_t = Q(s_t, a_t), or Q(s_t, a_t) − V(s_t). It is biased unless Q is exact.

    Q is V plus a network for the advantage, fitted so that Q predicts the λ-return. Two
    separate networks would each make errors far larger than their difference.
    """

    target: GAE
    subtract_value: bool
    shape: Shape
    sgd: MinibatchSGD
    uses_critic = True

    def init(self, example: Rollout, key: PRNGKeyArray) -> LearnedPsi:
        return LearnedPsi.fresh("mlp", example, self.shape, self.sgd, key)

    def weigh(self, state: LearnedPsi, rollout: Rollout) -> Terms:
        rows = rollout.observation, rollout.policy, rollout.action
        advantage = map_steps(rollout, lambda row: state(row[0], row[1])(row[2]), rows)
        weight = advantage if self.subtract_value else advantage + rollout.value
        return Terms(weight, self.target.weigh(None, rollout).value_target)

    def refit(
        self, state: LearnedPsi, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> LearnedPsi:
        assert terms.value_target is not None
        state, target = state.rescaled(rollout, terms.value_target - rollout.value)

        def squared_error(psi: Psi, rows: Any) -> PerRow:
            observation, policy, action, target = rows
            return (target - psi(observation, policy)(action)) ** 2

        samples = Samples.from_rollout(
            rollout, (rollout.observation, rollout.policy, rollout.action, target)
        )
        return state._replace(model=self.sgd.minimize(squared_error, state.model, samples, key))
