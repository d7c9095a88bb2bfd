"""Everything that one seed carries from update to update, and so everything that it saves."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from steadygrad.envs.jax.sampler import Position
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor, Agent
from steadygrad.policies.normalizers import Count, Normalizers
from steadygrad.randomness import Stream, key_for, key_table
from steadygrad.recipes.settings import Recipe
from steadygrad.runs.history import Budget
from steadygrad.updates.diagnostics import SignalToNoise

# These reach compiled code as data, so that a new learning rate compiles nothing.
NUMERIC = (
    *("gamma", "lam", "residual", "lr", "critic_lr", "psi_lr", "clip", "entropy"),
    *("target_kl", "max_grad_norm", "value_coef", "damping", "init_std", "std", "psi_decay"),
)


class Constants(NamedTuple):
    """What sets one run apart from others that share its compiled code."""

    keys: UInt32[Array, "streams 2"]
    schedules: Float[Array, "numeric 2"]  # each numeric setting at the start and at the end
    budget: Count

    @classmethod
    def from_recipe(cls, recipe: Recipe, seed: int, budget: Budget) -> "Constants":
        ends = [np.broadcast_to(getattr(recipe, key) or 0, 2) for key in NUMERIC]
        return cls(key_table(seed), np.array(ends, np.float32), Count.from_int(budget.amount))  # type: ignore[arg-type]


class Clock(NamedTuple):
    updates: Int[Array, ""]
    spent: Count  # steps or episodes, as the budget counts


class State(NamedTuple):
    constants: Constants
    clock: Clock
    position: Position | None  # a host environment keeps its own
    normalizers: Normalizers
    discounted_return: Float[Array, " envs"]  # of each episode under way, for the normaliser
    actor: TrainState[Actor]
    rule: Any
    critic: TrainState[Any] | None
    estimator: Any
    signal_to_noise: SignalToNoise

    @property
    def finished(self) -> Bool[Array, ""]:
        return self.clock.spent.reached(self.constants.budget)

    def key(self, stream: Stream) -> PRNGKeyArray:
        return key_for(self.constants.keys, stream, self.clock.updates)

    def agent(self, shared_trunk: bool) -> Agent:
        actor = self.actor.module
        critic = self.critic.module if self.critic else actor.network if shared_trunk else None
        return Agent(actor, critic, self.normalizers)


def settings_at(recipe: Recipe, constants: Constants, clock: Clock) -> Recipe:
    """The recipe with each numeric setting replaced by its traced value at this point."""
    progress = jnp.minimum(clock.spent.approximately() / constants.budget.approximately(), 1)
    start, end = jnp.asarray(constants.schedules).T
    now = start + progress * (end - start)
    values = {key: now[i] for i, key in enumerate(NUMERIC) if getattr(recipe, key) is not None}
    return recipe.model_copy(update=values)
