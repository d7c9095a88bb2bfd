"""What an estimator of the policy gradient is."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from steadygrad.errors import InputError
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.observations import Inputs
from steadygrad.rollout import Action, Rollout

PerStep = Float[Array, "time envs"]
PerRow = Float[Array, " rows"]


class Terms(NamedTuple):
    """What an estimator works out for each step. No gradient flows through any of it."""

    weight: PerStep  # Ψ, the number that multiplies ∇ log π(a|s)
    value_target: PerStep | None = None  # what the critic should learn, if there is one
    advantage: PerStep | None = None  # Â, if the weight is not Â: it sets PPO's mask and the scale
    extras: PyTree[Array] = None  # anything else that `surrogate` needs, as [time, envs, ...]


class Step(NamedTuple):
    """Rows of a batch, in any order."""

    observation: Inputs
    action: Action
    policy: Distribution  # the one that chose the action
    terms: Terms


class Estimator(ABC):
    """Turns a rollout into a surrogate whose gradient estimates the policy gradient.

    Only `weigh` is required. The methods are compiled, so they must be pure JAX functions, and
    whatever the estimator learns goes in the state that `init` and `refit` return.
    """

    whole_episodes: bool = False  # True if a rollout must not stop in the middle of an episode
    uses_critic: bool = False  # True to have V learned, in `rollout.value` and `.next_value`
    off_policy: bool = False  # True if its state has a Q that the rule `replay` can follow

    def init(self, example: Rollout, key: PRNGKeyArray) -> Any:
        """The state before any data. Only the shapes of the example mean anything."""
        return None

    @abstractmethod
    def weigh(self, state: Any, rollout: Rollout) -> Terms:
        """The terms of every step, from a state that has not seen this rollout."""

    def surrogate(self, state: Any, policy: Distribution, step: Step) -> PerRow:
        """A number for each row whose gradient, through `policy`, is that row's estimate."""
        return policy.log_prob(step.action) * step.terms.weight

    def gain(self, state: Any, policy: Distribution, step: Step) -> PerRow:
        """How good a policy near the old one looks, up to a constant: TRPO searches on it."""
        log_prob = policy.log_prob(step.action)
        ratio = jnp.exp(log_prob - step.policy.log_prob(step.action))
        return self.surrogate(state, policy, step) + (ratio - log_prob) * step.terms.weight

    def refit(
        self, state: Any, rollout: Rollout, terms: Terms, actor: Actor, key: PRNGKeyArray
    ) -> Any:
        """The state after learning from a rollout that has already been weighed."""
        return state

    def learns(self) -> bool:
        """Whether `refit` does anything."""
        return overrides(self, "refit")


def overrides(estimator: Estimator, method: str) -> bool:
    """Whether the estimator has its own version of one of the methods above."""
    return getattr(getattr(estimator, method), "__func__", None) is not vars(Estimator)[method]


def checked_terms(estimator: Estimator, state: Any, rollout: Rollout) -> Terms:
    """The result of `weigh`, with its type and shapes checked: the estimator may be the user's."""
    terms, name = estimator.weigh(state, rollout), type(estimator).__name__
    if not isinstance(terms, Terms):
        raise InputError(f"{name}.weigh must return steadygrad.Terms.")
    if estimator.uses_critic and terms.value_target is None:
        raise InputError(f"{name} uses a critic, so its Terms need a value_target.")
    per_step = [jnp.shape(x) for x in jax.tree.leaves(terms[:3])]
    for shape in per_step + [jnp.shape(x)[:2] for x in jax.tree.leaves(terms.extras)]:
        if shape != rollout.reward.shape:
            raise InputError(
                f"{name}.weigh returned an array of shape {shape}. Each needs the rollout's "
                f"[time, envs], which is {rollout.reward.shape}."
            )
    return terms
