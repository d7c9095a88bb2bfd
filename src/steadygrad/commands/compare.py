"""`steadygrad compare`: several recipes on the same seeds and budget."""

import time
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import with_options_of
from steadygrad.commands.config import configurable
from steadygrad.commands.train import train
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.recipes.settings import Recipe
    from steadygrad.reports.comparison import Comparison


@configurable
@with_options_of(train, seeds=5)
def compare(env: Any, *recipes: "str | Recipe", **options: Any) -> "Comparison":
    """Train several recipes on the same seeds and budget; make a table, curves and a verdict.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        recipes: Two or more, each NAME or NAME:key=value,key=value.
    """
    began = time.perf_counter()
    from steadygrad.recipes.settings import Recipe

    parsed = Recipe.several(recipes)
    if len(parsed) < 2:
        raise InputError("compare needs at least two recipes. For one, use train.")

    from steadygrad.commands.train.request import run_training
    from steadygrad.commands.train.result import save_comparison

    del options["config"]
    return save_comparison(run_training(env, parsed, recipes_as_given=recipes, **options), began)
