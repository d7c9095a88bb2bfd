"""`steadygrad tune`: search a recipe's settings, and confirm the winner on fresh seeds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from steadygrad.commands.arguments import whole_number, with_options_of
from steadygrad.commands.config import configurable
from steadygrad.commands.train import train
from steadygrad.errors import InputError, import_extra

if TYPE_CHECKING:
    from steadygrad.commands.tune.result import Tuning
    from steadygrad.recipes.settings import Recipe


@configurable
@with_options_of(train, without=["callback"], seeds=3)
def tune(
    env: Any,
    recipe: "str | Recipe" = "ppo",
    *,
    trials: int = 32,
    search: str | Sequence[str] | Mapping[str, Any] | None = None,
    metric: Literal["score", "final", "auc"] = "score",
    fresh_seeds: int = 5,
    parallel: int = 4,
    **options: Any,
) -> "Tuning":
    """Search a recipe's settings, and confirm the winner beside the defaults on fresh seeds.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        recipe: NAME or NAME:key=value,key=value. The settings given here stay fixed.
        trials: How many settings to try. Each trains on up to --seeds seeds.
        search: KEY=LOW..HIGH or KEY=A|B|C, to add to the usual ranges or to replace one.
        metric: What to maximise: the score, the final return of training, or the area under its
            curve.
        fresh_seeds: How many seeds, unseen by the search, confirm the winner.
        parallel: How many trials are proposed and trained together.
    """
    from steadygrad.recipes.settings import Recipe

    base = Recipe.parse(recipe)
    trials, parallel = whole_number("trials", trials), whole_number("parallel", parallel)
    fresh_seeds = whole_number("fresh_seeds", fresh_seeds, least=2)
    if metric not in ("score", "final", "auc"):
        raise InputError(f"metric must be score, final or auc, not {metric}.")
    import_extra("optuna", "tune", "tune")

    from steadygrad.commands.train.request import request
    from steadygrad.commands.tune.study import Study

    del options["config"]
    with request(env, [base], recipes_as_given=recipe, callback=None, **options) as asked:
        study = Study(asked, base, search, metric, {"env": env, **options})
        return study.run(trials, parallel, fresh_seeds)
