"""An Algorithm for your own loop, `jit` and `vmap`."""

from collections.abc import Mapping
from typing import Any

from steadygrad.algorithm import Algorithm
from steadygrad.commands.errors_in_python import without_our_frames
from steadygrad.commands.train.request import read_budget
from steadygrad.envs.environment import Environment
from steadygrad.recipes.build import build
from steadygrad.recipes.checks import check_for_training
from steadygrad.recipes.defaults import critic_follows_lr, resolve
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import Recipe


@without_our_frames
def algorithm(
    env: Any,
    recipe: str | Recipe = "ppo",
    *,
    steps: float | str | None = None,
    episodes: float | str | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> Algorithm:
    """The algorithm that `train` would run, with the same defaults.

    Args:
        env: As for `train`. Unless it runs in JAX, you step it yourself.
        recipe: NAME or NAME:key=value,key=value.
        steps: The budget, over which schedules run. The default is 200,000.
        episodes: The budget in episodes, in place of steps.
        env_args: Arguments for the environment.
    """
    asked, budget = Recipe.parse(recipe), read_budget(steps, episodes)
    found = Environment.find(env, {**NAMED[asked.name].env_args, **(env_args or {})})
    resolved = resolve(asked, found.task, budget, found.vector_size, environment=found)
    check_for_training(resolved, found.task)
    follows = critic_follows_lr(resolved.update) and "critic_lr" not in asked.given
    return build(resolved, found.task, budget, found.compiled).replace(critic_follows_lr=follows)
