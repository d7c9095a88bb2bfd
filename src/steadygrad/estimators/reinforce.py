"""REINFORCE (Williams 1992): weights from the rewards of whole episodes, less a baseline."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.estimators.base import Estimator, PerStep, Terms
from steadygrad.estimators.returns import discounted_sum
from steadygrad.policies.agent import Actor
from steadygrad.rollout import Rollout

Baseline = Literal["none", "mean", "loo", "running", "value"]

RUNNING_DECAY = 0.8


class MovingAverage(NamedTuple):
    mean: Float[Array, ""]
    mass: Float[Array, ""]  # the sum of the weights so far, so that the start is not pulled to 0

    @classmethod
    def empty(cls) -> MovingAverage:
        return cls(jnp.float32(0), jnp.float32(0))

    def update(self, value: Float[Array, ""]) -> MovingAverage:
        mass = RUNNING_DECAY * self.mass + 1
        return MovingAverage(self.mean + (value - self.mean) / mass, mass)


class Reinforce(Estimator, eqx.Module):
    """Ψ_t = G_t − b, where G_t = Σ_{k≥t} γ^(k−t) r_k. It never bootstraps.

    With `total`, the rewards before t are added too, so that at γ = 1 every step has the
    episode's return. They are not discounted: that keeps the mean gradient that of G_t.
    """

    baseline: Baseline = eqx.field(default="none", static=True)
    total: bool = eqx.field(default=False, static=True)
    whole_episodes = True

    @property
    def uses_critic(self) -> bool:  # type: ignore[override]
        return self.baseline == "value"

    def learns(self) -> bool:
        return self.baseline == "running" or type(self).refit is not Reinforce.refit

    def init(self, example: Rollout, key: PRNGKeyArray) -> MovingAverage | None:
        return MovingAverage.empty() if self.baseline == "running" else None

    def weigh(self, state: MovingAverage | None, rollout: Rollout) -> Terms:
        returns = discounted_sum(rollout.reward, rollout.gamma, rollout.ended)
        if self.total:
            returns += jnp.cumsum(rollout.reward, axis=0) - rollout.reward
        return Terms(returns - self._baseline(state, rollout, returns), value_target=returns)

    def refit(
        self,
        state: MovingAverage | None,
        rollout: Rollout,
        terms: Terms,
        actor: Actor,
        key: PRNGKeyArray,
    ) -> MovingAverage | None:
        assert terms.value_target is not None
        return state and state.update(rollout.mean(terms.value_target))

    def _baseline(
        self, state: MovingAverage | None, rollout: Rollout, returns: PerStep
    ) -> Float[Array, "..."] | float:
        match self.baseline:
            case "none":
                return 0.0
            case "mean":  # it includes the sample itself, which biases the gradient
                return rollout.mean(returns)
            case "loo":  # the other episodes at the same t, counting those that have ended
                return (returns.sum(1, keepdims=True) - returns) / (returns.shape[1] - 1)
            case "running":
                assert state is not None
                return state.mean
            case "value":
                return rollout.value
