"""What `tune` returns."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.tune.search import Trial
from steadygrad.commands.tune.search_space import Range, Space
from steadygrad.recipes.settings import Recipe
from steadygrad.reports import plots
from steadygrad.reports.comparison import Comparison
from steadygrad.reports.seed_groups import SeedGroup
from steadygrad.reports.tables import Cell, Result, Table
from steadygrad.reports.verdict import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TRIALS_SHOWN = 8
PLOT_COLUMNS = 4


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
        return [self.table(), replace(fresh, title=title, notes=[*fresh.notes, use])]

    def plot(self) -> Figure:
        """Each trial against each searched setting, above the curves of the fresh seeds."""
        from steadygrad.reports.plots.comparison import draw_panel, panel_inches

        lines, fresh = math.ceil(len(self.space) / PLOT_COLUMNS), self.confirmation.rows
        heights = 0.8 + 2.2 * lines, panel_inches(fresh)
        figure = plots.new_figure(10, sum(heights))
        search, confirmation = plots.split(figure, heights)
        columns, first = math.ceil(len(self.space) / lines), None
        for index, key in enumerate(self.space):
            axes = search.add_subplot(lines, columns, index + 1, sharey=first)
            first = first or axes
            plots.style_axes(axes, "", key, "" if index % columns else METRICS[self.metric])
            self._draw_trials(axes, key)
        plots.heading(search, "The trials")
        handles = axes.get_legend_handles_labels()
        search.legend(*handles, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
        draw_panel(confirmation, fresh, f"On fresh seeds: {self.confirmation.title}")
        return figure

    def _draw_trials(self, axes: Axes, key: str) -> None:
        from steadygrad.reports.plots.sweep import scale_axis

        best, *others = scored = [trial for trial in ranked(self.trials) if trial.scores]
        searched = self.space[key]
        if isinstance(searched, Range):  # a schedule is placed at its start
            x = {t.number: float(t.settings[key].split("..")[0]) for t in scored}
            scale_axis(axes, [searched.low, searched.high])
        else:
            x = {t.number: searched.options.index(t.settings[key]) for t in scored}
            axes.set_xticks(range(len(searched.options)), map(plots.plain_label, searched.options))
            axes.set_xlim(-0.5, len(searched.options) - 0.5)
        for label, trials, style, colour in (
            ("pruned", [t for t in others if t.state == "pruned"], "x", plots.MUTED),
            ("complete", [t for t in others if t.state == "complete"], "o", plots.colour(1)),
            ("best", [best], "D", plots.colour(0)),
        ):
            points = [x[t.number] for t in trials], [t.score[0] for t in trials]
            axes.plot(*points, style, color=colour, markersize=5, label=label)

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
