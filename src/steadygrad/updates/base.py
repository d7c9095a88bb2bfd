"""What an update rule is."""

from typing import Any, NamedTuple

from jaxtyping import PRNGKeyArray

from steadygrad.estimators.base import PerRow
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.updates.surrogate import Metrics, Objective, Sample, Surrogate


class Updated(NamedTuple):
    actor: TrainState[Actor]
    state: Any
    metrics: Metrics


class UpdateRule:
    """Turns one batch into a new policy. The methods are compiled, so they must be pure.

    Most rules only replace `objective`, which `update` then ascends by minibatch SGD.
    """

    uses_sgd: bool = True  # False if it steps without the recipe's optimiser

    def objective(self, state: Any, policy: Distribution, sample: Sample) -> PerRow:
        """What to maximise, for each sample. The entropy bonus is added to it."""
        return sample.ratio(policy) * sample.advantage

    def correction_weight(self, policy: Distribution, sample: Sample) -> PerRow | float:
        """How much of a control variate's correction to add to the objective."""
        return 1.0

    def critic_loss(self, value: PerRow, target: PerRow, old_value: PerRow) -> PerRow:
        """What the critic minimises, for each sample."""
        return (value - target) ** 2

    def metrics(self, state: Any, policy: Distribution, sample: Sample) -> dict[str, PerRow]:
        """Numbers for each sample under the new policy. Their means are logged."""
        return {}

    def init(self) -> Any:
        """The state that `update` carries from batch to batch."""
        return None

    def update(
        self, state: Any, actor: TrainState[Actor], surrogate: Surrogate, key: PRNGKeyArray
    ) -> Updated:
        actor, metrics = surrogate.ascend(actor, self.corrected(state, surrogate), key)
        return Updated(actor, state, metrics)

    def corrected(self, state: Any, surrogate: Surrogate) -> Objective:
        """The objective with whatever the estimator's gradient has besides Â · ∇ log π."""

        def objective(policy: Distribution, sample: Sample) -> PerRow:
            correction = surrogate.correction(policy, sample)
            value = self.objective(state, policy, sample)
            if correction is None:
                return value
            return value + self.correction_weight(policy, sample) * correction

        return objective

    def passes(self, sgd: MinibatchSGD) -> int:
        """About how many times an update goes through its batch."""
        return sgd.epochs
