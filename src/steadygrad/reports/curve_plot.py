"""The picture of a comparison: learning curves, and beside them each seed's result."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from steadygrad.reports import plots
from steadygrad.reports.curves import measured_curves
from steadygrad.reports.seed_groups import SeedGroup, by_conditions
from steadygrad.reports.statistics import half_width
from steadygrad.reports.verdict import METRICS

LEGEND_CHARACTERS = 120  # about how many fit across the figure
MOST_MARKED_POINTS = 30
PANEL_INCHES, LEGEND_LINE_INCHES = 4.9, 0.22


def plot_curves(groups: Sequence[SeedGroup]) -> Figure:
    """One panel for each environment and budget."""
    comparable = list(by_conditions(groups).values())
    heights = [PANEL_INCHES + LEGEND_LINE_INCHES * _legend_shape(rows)[0] for rows in comparable]
    figure = plots.new_figure(10, sum(heights))
    panels = figure.subfigures(len(comparable), squeeze=False, height_ratios=heights)
    for panel, rows in zip(panels.flat, comparable, strict=True):
        _draw_panel(panel, rows)
    return figure


def _draw_panel(panel: SubFigure, groups: Sequence[SeedGroup]) -> None:
    env, budget = groups[0].conditions.env, groups[0].conditions.budget
    curves, results = panel.subplots(1, 2, sharey=True, width_ratios=(3.6, 1))
    title = plots.plain_label(env or "Learning curves", width=34)
    plots.style_axes(curves, title, budget.unit.capitalize(), "Return in training")
    metric = METRICS[groups[0].metric].capitalize()
    plots.style_axes(results, metric, "Seeds, and their mean\nwith its 95% interval")
    results.xaxis.label.set_fontsize(9)
    results.set(xticks=[], xlim=(-0.6, len(groups) - 0.4))
    curves.set_xlim(0, max(budget.amount, 1))
    curves.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 2.5, 5, 10)))
    curves.xaxis.set_major_formatter(
        EngFormatter(sep="") if budget.amount >= 10_000 else "{x:,.0f}"
    )

    lines = [_draw_group(curves, results, group, index) for index, group in enumerate(groups)]
    drawn = [y for line in curves.lines for y in np.ravel(line.get_ydata())]
    if not drawn:
        curves.text(0.5, 0.5, "No episode has ended", ha="center", transform=curves.transAxes)
    drawn += [result for group in groups for result in group.per_seed if result is not None]
    if drawn and (margin := 0.04 * np.ptp(drawn)):
        # The band of two or three seeds can be many times as tall as anything they reached.
        curves.set_ylim(np.min(drawn) - margin, np.max(drawn) + margin)

    panel.legend(
        lines,
        [_legend_label(group) for group in groups],
        loc="outside lower center",
        ncols=_legend_shape(groups)[1],
        frameon=False,
        fontsize=10,
        labelcolor=plots.INK,
    )
    if any(group.auc.n > 1 for group in groups):
        curves.legend(
            [(Patch(color=plots.MUTED, alpha=0.2, lw=0), Line2D([], [], color=plots.MUTED))],
            ["mean over seeds, with its 95% t interval"],
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0.1,
            frameon=False,
            fontsize=9,
            labelcolor=plots.MUTED,
        )


def _draw_group(curves: Axes, results: Axes, group: SeedGroup, index: int) -> Line2D:
    colour = plots.colour(index)
    (line,) = curves.plot([], [], color=colour, linestyle=plots.line_style(index), linewidth=2)
    histories = [seed.history for seed in group.seeds if seed.history.returns.size]
    x, returns = measured_curves(histories) if histories else (np.zeros(0), np.zeros((1, 0)))
    mean = returns.mean(axis=0)
    line.set(data=(x, mean), marker="o" if len(x) <= MOST_MARKED_POINTS else "", markersize=3.5)
    if len(histories) > 1:
        half = half_width(returns)
        curves.fill_between(x, mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
        if group.cut_short:  # the mean ends with the first seed to stop, and the others go on alone
            for own_x, (own,) in (measured_curves([history]) for history in histories):
                later = own_x >= x.max(initial=0)
                curves.plot(own_x[later], own[later], color=colour, linewidth=0.7, alpha=0.6)

    offsets = np.linspace(-0.3, -0.05, group.n)
    for offset, seed, result in zip(offsets, group.seeds, group.per_seed, strict=True):
        if result is not None:
            marker = "o" if seed.history.status == "finished" else "X"
            results.plot(index + offset, result, marker, color=colour, ms=4.5, alpha=0.5, mew=0)
    if group.ci:
        results.plot([index + 0.18] * 2, group.ci, color=colour, linewidth=2)
        results.plot(index + 0.18, np.array(group.mean), "o", color=colour, ms=6)
    return line


def _legend_label(group: SeedGroup) -> str:
    seeds = "1 seed" if group.n == 1 else f"{group.n} seeds"
    if group.cut_short:
        seeds += f", {group.cut_short} cut short"
    return plots.plain_label(f"{group.name}  ({seeds})", width=LEGEND_CHARACTERS - 20)


def _legend_shape(groups: Sequence[SeedGroup]) -> tuple[int, int]:
    """How many lines of text the legend has, and how many columns."""
    labels = [_legend_label(group) for group in groups]
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, labels)) + 8))
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / columns), columns
