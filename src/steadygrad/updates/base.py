"""What an update rule is."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jaxtyping import PRNGKeyArray

from steadygrad.optim import Scalar, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.updates.surrogate import Objective

Metrics = dict[str, Scalar]
# A metric that has no value. NaN would stop a healthy run under `jax.debug_nans`.
UNDEFINED = -(2.0**127)


class Updated(NamedTuple):
    actor: TrainState[Actor]
    state: Any
    metrics: Metrics


class UpdateRule(ABC):
    """Turns one batch's objective into a new policy."""

    def init(self) -> Any:
        return None

    @abstractmethod
    def apply(
        self, actor: TrainState[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated: ...
