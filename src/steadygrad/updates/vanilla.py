"""The plain policy gradient."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import PRNGKeyArray

from steadygrad.optim import Optimizer, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Objective


@dataclass
class Vanilla(UpdateRule):
    """One optimiser step along the batch's estimate."""

    optimizer: Optimizer

    def apply(
        self, actor: TrainState[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated:
        gradient, _ = objective.loss_gradient(actor, objective.samples, 1, objective.surrogate)
        return Updated(actor.apply_gradient(gradient, self.optimizer), state, {})
