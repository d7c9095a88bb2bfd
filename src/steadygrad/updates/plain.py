"""The plain policy gradient."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import PRNGKeyArray

from steadygrad.policies.agent import Actor
from steadygrad.policies.trainable import Optimizer, Trainable
from steadygrad.updates.base import Rule, Updated
from steadygrad.updates.objective import Objective


@dataclass
class Plain(Rule):
    """One optimiser step along the batch's estimate."""

    optimizer: Optimizer

    def apply(
        self, actor: Trainable[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated:
        gradient, _ = objective.loss_gradient(actor, objective.samples, 1, objective.surrogate)
        return Updated(actor.descend(gradient, self.optimizer), state, {})
