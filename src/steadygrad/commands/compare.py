"""`steadygrad compare`: several recipes on the same seeds and budget."""

import time
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import is_fixed_policy, with_options_of
from steadygrad.commands.config import configurable
from steadygrad.commands.train import train
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.reports.comparison import Comparison


@configurable
@with_options_of(train, seeds=5)
def compare(env: Any, *recipes: Any, **options: Any) -> "Comparison":
    """Train several recipes on the same seeds and budget; make a table, curves and a verdict.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        recipes: Two or more, each NAME or NAME:key=value,key=value. Some may be policies that do
            not learn: random, or file.py:function from an observation to an action.
    """
    began = time.perf_counter()
    from steadygrad.recipes.settings import Recipe

    given = [
        row for item in recipes for row in (item if isinstance(item, list | tuple) else [item])
    ]
    learners = [row for row in given if not is_fixed_policy(row)]
    parsed = Recipe.several(learners)
    if len(given) < 2:
        raise InputError("compare needs at least two recipes. For one, use train.")
    if not parsed:
        raise InputError("compare needs a recipe that learns. For a fixed policy alone, use eval.")

    from steadygrad.commands.eval.fixed_policy import FixedPolicy
    from steadygrad.commands.train.request import request
    from steadygrad.commands.train.result import save_comparison
    from steadygrad.runs.baselines import check_room_for_baselines

    fixed = [FixedPolicy.parse(row) for row in given if is_fixed_policy(row)]
    labels = [*map(str, parsed), *(policy.label for policy in fixed)]
    for policy in fixed:
        if labels.count(policy.label) > 1:
            raise InputError(
                f"{policy.label} is there twice. Give each function a name of its own."
            )
    del options["config"]
    with request(env, parsed, recipes_as_given=learners, **options) as asked:
        if fixed and asked.specs[0].evaluation.episodes == 0:
            raise InputError(f"{fixed[0].label} has only a score. Leave out --eval-episodes 0.")
        if fixed and asked.out:
            check_room_for_baselines(asked.out)
        # They play first, so that a mistake in a rule costs no training.
        baselines = [row for policy in fixed for row in policy.scores(asked.specs[0], asked.seeds)]
        outcome = asked.train("compare")
    return save_comparison(outcome, began, baselines)
