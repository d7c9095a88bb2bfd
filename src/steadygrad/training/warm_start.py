"""Starting a run from the policy of another."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from steadygrad.errors import InputError
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.memory import CELLS
from steadygrad.policies.policy_file import load_policy
from steadygrad.recipes.plug_ins import load_network
from steadygrad.recipes.settings import Recipe
from steadygrad.recipes.values import as_text
from steadygrad.runs.folder import find_run
from steadygrad.spaces.task import Task
from steadygrad.state import State

# The settings that make up an actor, and those that a critic's values depend on besides.
ACTOR: tuple[str, ...] = "network", "hidden", "activation", "layer_norm", "normalize_observations"
ACTOR += "memory", "memory_size", "frame_stack"
CRITIC = "critic", "critic_hidden", "normalize_rewards"


@dataclass(frozen=True)
class WarmStart:
    """A stored agent: its actor and normalisers always carry over, its critic where it fits."""

    agent: Agent
    architecture: Architecture
    identity: str

    @classmethod
    def from_run(cls, run: str | Path, recipe: Recipe, task: Task) -> Self:
        file = find_run(run).policy_file
        own = recipe.network if recipe.memory in (None, *CELLS) else recipe.memory
        agent, architecture = load_policy(file, own and load_network(own))
        if not architecture.task.same_spaces(task):
            raise InputError(f"{run} was trained on other observation or action spaces.")
        for key in ACTOR:
            stored = getattr(architecture, key)
            if recipe.given.get(key, stored) != stored and not callable(stored):
                raise InputError(f"{run} has {key}={as_text(stored)}, so {recipe} cannot use it.")
        if "init_std" in recipe.given:
            raise InputError(f"init_std has no effect in {recipe}: σ comes from {run}.")
        return cls(agent, architecture, hashlib.sha256(file.read_bytes()).hexdigest()[:16])

    @property
    def settings(self) -> dict[str, Any]:
        """Defaults that give a recipe the stored shape."""
        stored = {key: getattr(self.architecture, key) for key in (*ACTOR, *CRITIC[1:])}
        return stored | {"shared_trunk": self.architecture.critic == "shared"}

    def check(self, recipe: Recipe, architecture: Architecture) -> None:
        if (architecture.critic == "shared") != (self.architecture.critic == "shared"):
            raise InputError(f"Of {recipe} and the stored policy, only one has a shared trunk.")

    def applied_to(self, state: State, architecture: Architecture) -> State:
        same_critic = all(getattr(architecture, k) == getattr(self.architecture, k) for k in CRITIC)
        returns = self.agent.normalizers.returns
        if not (returns and architecture.normalize_rewards):
            returns = state.normalizers.returns
        return state._replace(
            actor=state.actor.with_params(self.agent.actor),
            critic=state.critic.with_params(self.agent.critic)
            if state.critic and same_critic
            else state.critic,
            normalizers=self.agent.normalizers._replace(returns=returns),
        )
