"""The picture of a comparison: learning curves, and beside them each seed's area under its own."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from steadygrad.analysis import plots
from steadygrad.analysis.arms import Arm, Contest, by_contest
from steadygrad.analysis.curves import slice_edges
from steadygrad.analysis.statistics import half_width

LEGEND_CHARACTERS = 120  # about how many fit across the figure
PANEL_INCHES, LEGEND_LINE_INCHES = 4.9, 0.22


def plot_curves(arms: Sequence[Arm]) -> Figure:
    """One panel for each environment and budget."""
    contests = by_contest(arms)
    heights = [
        PANEL_INCHES + LEGEND_LINE_INCHES * _legend_shape(rivals)[0] for rivals in contests.values()
    ]
    figure = plots.new_figure(10, sum(heights))
    panels = figure.subfigures(len(contests), squeeze=False, height_ratios=heights)
    for panel, (contest, rivals) in zip(panels.flat, contests.items(), strict=True):
        _draw_contest(panel, contest, rivals)
    return figure


def _draw_contest(panel: SubFigure, contest: Contest, arms: Sequence[Arm]) -> None:
    curves, areas = panel.subplots(1, 2, sharey=True, width_ratios=(3.6, 1))
    title = plots.plain_label(contest.env or "Learning curves", width=34)
    plots.style_axes(curves, title, contest.budget.unit.capitalize(), "Return")
    plots.style_axes(areas, "Area under the curve", "Seeds, and their mean\nwith its 95% interval")
    areas.xaxis.label.set_fontsize(9)
    areas.set(xticks=[], xlim=(-0.6, len(arms) - 0.4))
    curves.set_xlim(0, max(contest.budget.amount, 1))
    curves.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=(1, 2, 2.5, 5, 10)))
    curves.xaxis.set_major_formatter(
        EngFormatter(sep="") if contest.budget.amount >= 10_000 else "{x:,.0f}"
    )

    lines = [_draw_arm(curves, areas, arm, index) for index, arm in enumerate(arms)]
    drawn = [seed.curve for arm in arms for seed in arm.seeds if seed.curve is not None]
    if not drawn:
        curves.text(0.5, 0.5, "No episode has finished", ha="center", transform=curves.transAxes)
    elif margin := 0.04 * np.ptp(drawn):
        # The band of two or three seeds can be many times as tall as anything they reached.
        curves.set_ylim(np.min(drawn) - margin, np.max(drawn) + margin)

    panel.legend(
        lines,
        [_legend_label(arm) for arm in arms],
        loc="outside lower center",
        ncols=_legend_shape(arms)[1],
        frameon=False,
        fontsize=10,
        labelcolor=plots.INK,
    )
    if any(arm.final.n > 1 for arm in arms):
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


def _draw_arm(curves: Axes, areas: Axes, arm: Arm, index: int) -> Line2D:
    colour = plots.colour(index)
    (line,) = curves.plot([], [], color=colour, linestyle=plots.line_style(index), linewidth=2)
    scored = [seed for seed in arm.seeds if seed.curve is not None]
    if not scored:
        return line
    seed_curves = np.array([seed.curve for seed in scored])
    x, mean = slice_edges(arm.contest.budget)[1:], seed_curves.mean(axis=0)
    line.set_data(x, mean)
    if len(scored) > 1:
        reach = half_width(seed_curves)
        curves.fill_between(x, mean - reach, mean + reach, color=colour, alpha=0.15, linewidth=0)

    offsets = np.linspace(-0.3, -0.05, len(scored))
    for offset, seed in zip(offsets, scored, strict=True):
        marker = "o" if seed.history.status == "finished" else "X"
        areas.plot(
            index + offset, np.array(seed.auc), marker, color=colour, ms=4.5, alpha=0.5, mew=0
        )
    if arm.auc.ci:
        areas.plot([index + 0.18] * 2, arm.auc.ci, color=colour, linewidth=2)
        areas.plot(index + 0.18, np.array(arm.auc.mean), "o", color=colour, ms=6)
    return line


def _legend_label(arm: Arm) -> str:
    seeds = f"{arm.n} seed{'s' * (arm.n > 1)}"
    if arm.cut_short:
        seeds += f", {arm.cut_short} cut short"
    return plots.plain_label(f"{arm.name}  ({seeds})", width=LEGEND_CHARACTERS - 20)


def _legend_shape(arms: Sequence[Arm]) -> tuple[int, int]:
    """How many lines of text the legend has, and how many columns."""
    labels = [_legend_label(arm) for arm in arms]
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, labels)) + 8))
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / columns), columns
