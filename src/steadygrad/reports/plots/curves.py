"""Learning curves, with level lines for the rows that do not learn."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from steadygrad.reports import plots
from steadygrad.reports.curves import measured_curves
from steadygrad.reports.seed_groups import SeedGroup
from steadygrad.reports.statistics import half_width

Colours = Mapping[str, str]  # by label; any other recipe is drawn FAINT

FAINT = "#AFB8C1"
FEW_SEEDS = 5  # up to here a t band is too wide to say much, and each seed is drawn instead
MOST_MARKED_POINTS = 30
HIGHLIGHTED = 5


def choose_colours(given: Sequence[str], best_first: Sequence[str]) -> Colours:
    """A colour for each recipe in the order given or, if they are too many, for the best few."""
    chosen = given if len(given) <= len(plots.PALETTE) else best_first[:HIGHLIGHTED]
    return {label: plots.colour(index) for index, label in enumerate(chosen)}


def draw_curves(axes: Axes, groups: Sequence[SeedGroup], colours: Colours) -> None:
    budget = groups[0].conditions.budget
    axes.set_xlim(0, max(budget.amount, 1))
    axes.set_xlabel(budget.unit.capitalize())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 2.5, 5, 10)))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if budget.amount >= 10_000 else "{x:,.0f}")
    for group in groups:
        _draw_group(axes, group, colours.get(group.label), spread=len(colours) >= _learners(groups))
    if not axes.lines:
        axes.text(0.5, 0.5, "No episode has ended", ha="center", transform=axes.transAxes)
    if not groups[0].conditions.eval_env:  # a score on another task is no level for these curves
        draw_levels(axes, [group for group in groups if not group.learns])


def curves_key(groups: Sequence[SeedGroup], colours: Colours) -> str:
    """What the lines and bands are."""
    seeds = [group.n for group in groups if group.learns]
    if max(seeds, default=0) < 2:
        return ""
    if len(colours) < len(seeds):
        return "mean over seeds"
    spreads = {"each seed" if n <= FEW_SEEDS else "its 95% interval" for n in seeds if n > 1}
    return f"mean, and {' or '.join(sorted(spreads))}"


def draw_levels(axes: Axes, groups: Sequence[SeedGroup], *, labelled: bool = True) -> None:
    """A dashed line at each group's mean. The labels are staggered, since levels may be close."""
    levels = sorted((g.mean, g.label) for g in groups if g.mean is not None)
    for index, (level, label) in enumerate(levels):
        axes.axhline(level, color=plots.INK, linestyle=(0, (4, 3)), linewidth=1, zorder=3)
        if labelled:
            place = 1 - index / max(len(levels) - 1, 1)
            text = axes.annotate(
                plots.plain_label(label, 32),
                (0.01 + 0.98 * place, level),
                (0, 3),
                xycoords=axes.get_yaxis_transform(),
                textcoords="offset points",
                ha={1.0: "right", 0.0: "left"}.get(place, "center"),
                fontsize=9,
                color=plots.INK,
                bbox={"facecolor": "white", "alpha": 0.8, "pad": 0.8, "linewidth": 0},
                zorder=4,
            )
            text.set_in_layout(False)


def fit_y_axis(*shared: Axes) -> None:
    """Fit the lines and points alone: an interval can be far taller than anything measured."""
    drawn = [y for axes in shared for line in axes.lines for y in np.ravel(line.get_ydata())]
    if drawn and (span := np.ptp(drawn)):
        shared[0].set_ylim(np.min(drawn) - 0.04 * span, np.max(drawn) + 0.08 * span)


def _learners(groups: Sequence[SeedGroup]) -> int:
    return sum(group.learns for group in groups)


def _draw_group(axes: Axes, group: SeedGroup, colour: str | None, spread: bool) -> None:
    histories = [seed.history for seed in group.seeds if seed.history.returns.size]
    if not histories:
        return
    x, returns = measured_curves(histories)
    mean = returns.mean(axis=0)
    if colour is None:
        axes.plot(x, mean, color=FAINT, linewidth=0.8, zorder=1.8)
        return
    marker = "o" if len(x) <= MOST_MARKED_POINTS else ""
    axes.plot(x, mean, color=colour, linewidth=2, marker=marker, markersize=3.5, zorder=2.5)
    if len(histories) == 1 or not spread:
        return
    if group.n > FEW_SEEDS:
        half = half_width(returns)
        axes.fill_between(x, mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
    if group.n <= FEW_SEEDS or group.cut_short:
        # The mean ends with the first seed to stop, and the others go on alone.
        start = 0 if group.n <= FEW_SEEDS else x.max(initial=0)
        for own_x, (own,) in (measured_curves([history]) for history in histories):
            axes.plot(own_x[own_x >= start], own[own_x >= start], color=colour, lw=0.7, alpha=0.4)
