"""`steadygrad recipes`: the named recipes, and every setting with its meaning and default."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadygrad.commands.recipes.result import Catalogue
    from steadygrad.recipes.settings import Recipe


def recipes(
    recipe: "str | Recipe | None" = None,
    *,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
) -> "Catalogue":
    """List the named recipes and all settings, or the settings of one recipe with their values.

    Args:
        recipe: NAME or NAME:key=value,key=value.
        env: Show the values for this environment, not for typical ones.
        env_args: Arguments for the environment.
    """
    from steadygrad.commands.recipes.result import Catalogue
    from steadygrad.envs.environment import Environment
    from steadygrad.recipes.settings import Recipe

    parsed = None if recipe is None else Recipe.parse(recipe)
    return Catalogue.from_recipe(parsed, None if env is None else Environment.find(env, env_args))
