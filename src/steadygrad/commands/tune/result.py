"""What `tune` returns."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steadygrad.commands.tune.search import Trial
from steadygrad.commands.tune.search_space import Space
from steadygrad.recipes.settings import Recipe
from steadygrad.reports.comparison import Comparison
from steadygrad.reports.seed_groups import SeedGroup
from steadygrad.reports.tables import Cell, Result, Table
from steadygrad.reports.verdict import METRICS

TRIALS_SHOWN = 8


def ranked(trials: list[Trial]) -> list[Trial]:
    """Best first. A pruned trial never ranks above one that trained on every seed."""
    order = "failed", "pruned", "complete"
    return sorted(trials, key=lambda t: (order.index(t.state), t.score, -t.number), reverse=True)


def trial_table(trials: list[Trial], metric: str) -> Table:
    rows: list[list[Cell]] = [
        [str(t.number), t.state, len(t.scores), next(iter(t.score), None), *t.settings.values()]
        for t in trials
    ]
    return Table(("trial", "state", "seeds", METRICS[metric], *trials[0].settings), rows)


@dataclass(repr=False, eq=False)
class Tuning(Result):
    tuned: Recipe  # the best trial
    defaults: Recipe
    trials: list[Trial]
    space: Space
    metric: str
    confirmation: Comparison  # those two, on fresh seeds
    config: Path
    study: Any  # Optuna's, for its plots
    failed: bool = False

    @property
    def confirmed(self) -> bool:
        """Whether the best trial was ahead of the defaults on the fresh seeds too."""

        def means(row: SeedGroup) -> list[float]:
            in_order = getattr(row, self.metric), row.auc, row.final
            return [-math.inf if each.mean is None else each.mean for each in in_order]

        tuned, defaults = self.confirmation.rows
        return means(tuned) > means(defaults)

    @property
    def recipe(self) -> Recipe:
        """The recipe to use: the best trial if it was confirmed, or else the defaults."""
        return self.tuned if self.confirmed else self.defaults

    def table(self) -> Table:
        best = trial_table(ranked(self.trials)[:TRIALS_SHOWN], self.metric)
        states = [trial.state for trial in self.trials]
        title = (
            f"The best of {len(states)} trials "
            f"({states.count('pruned')} pruned, {states.count('failed')} failed)"
        )
        searched = ", ".join(f"{key}={values}" for key, values in self.space.items())
        problems = [f"Trial {t.number}: {t.problem}" for t in self.trials if t.problem][:1]
        luck = "The best trial's lead here is partly luck, so rely on the fresh seeds below."
        return replace(best, title=title, notes=[f"Searched {searched}. {luck}", *problems])

    def tables(self) -> list[Table]:
        fresh = self.confirmation.table()
        if self.confirmed:
            advice = f"Use {self.tuned}, which led on the fresh seeds too."
        else:
            advice = f"Keep {self.defaults}: on the fresh seeds, the best trial did not beat it."
        use = f"{advice} To train it: steadygrad train --config {self.config}"
        title = f"On fresh seeds: {fresh.title}"
        return [self.table(), Table(fresh.columns, fresh.rows, title, [*fresh.notes, use])]

    def to_json(self) -> dict[str, Any]:
        trials = [
            {"number": t.number, "state": t.state, "settings": t.settings, "problem": t.problem}
            | {"score": next(iter(t.score), None), "per_seed": [score for score, _ in t.scores]}
            for t in self.trials
        ]
        search = {key: str(values) for key, values in self.space.items()}
        named = {"recipe": str(self.recipe), "config": str(self.config), "metric": self.metric}
        found = {"tuned": str(self.tuned), "confirmed": self.confirmed, "search": search}
        return self.confirmation.to_json() | named | found | {"trials": trials}
