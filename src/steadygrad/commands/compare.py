"""`steadygrad compare`: several recipes on the same seeds and budget."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import with_options_of
from steadygrad.commands.config import configurable
from steadygrad.commands.train import train
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.analysis.comparison import Comparison
    from steadygrad.training.recipe import Recipe


@configurable
@with_options_of(train, seeds=5)
def compare(env: Any, *recipes: "str | Recipe", **options: Any) -> "Comparison":
    """Train several recipes on the same seeds and budget; make a table, curves and a verdict.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        recipes: Two or more, each NAME or NAME:key=value,key=value.
    """
    began = time.perf_counter()
    from steadygrad.training.recipe import Recipe

    parsed = Recipe.several(recipes)
    if len(parsed) < 2:
        raise InputError("compare needs at least two recipes. For one, use train.")

    from steadygrad.analysis.comparison import Comparison
    from steadygrad.analysis.training_result import reuse_notes, runs_of, seconds_of
    from steadygrad.commands.training import raise_if_all_failed, run_training

    del options["config"]
    outcome = run_training(env, parsed, **options)
    raise_if_all_failed(outcome)
    runs = runs_of(outcome)
    notes = [f"{run.history.label}, seed {run.seed}: {note}" for run in runs for note in run.notes]
    histories = [replace(run.history, status=run.status) for run in runs]
    comparison = Comparison.of(histories, notes + reuse_notes(outcome))
    comparison.save(outcome.out)
    comparison.seconds = seconds_of(outcome, time.perf_counter() - began)
    comparison.runs, comparison.failed = runs, bool(outcome.errors)
    return comparison
