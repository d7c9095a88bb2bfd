"""The picture of a comparison: learning curves, and each seed's score."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D

from steadygrad.reports import plots
from steadygrad.reports.plots import curves
from steadygrad.reports.plots.curves import FAINT, Colours
from steadygrad.reports.plots.sweep import Sweep, scale_axis
from steadygrad.reports.seed_groups import SeedGroup, by_conditions, ranked
from steadygrad.reports.verdict import METRICS

LEGEND_CHARACTERS = 120  # about how many fit across the figure
MOST_TICKS = 7
PANEL_INCHES, LINE_INCHES = 4.9, 0.22
SCORES_KEY = "each seed, and the mean with its 95% interval"


def plot_comparison(groups: Sequence[SeedGroup]) -> Figure:
    """One panel for each environment and budget."""
    comparable = by_conditions(groups)
    heights = list(map(panel_inches, comparable.values()))
    figure = plots.new_figure(10, sum(heights))
    panels = plots.split(figure, heights)
    for panel, (conditions, rows) in zip(panels, comparable.items(), strict=True):
        draw_panel(panel, rows, str(conditions))
    return figure


def panel_inches(groups: Sequence[SeedGroup]) -> float:
    labels = list(_legend_entries(groups))
    return PANEL_INCHES + legend_inches(labels) + _ranking_inches(groups)


def draw_panel(panel: FigureBase, groups: Sequence[SeedGroup], title: str) -> None:
    """The curves, with the scores beside them or, if they are too many for that, beneath."""
    colours, recipes = _colours(groups), [group for group in groups if group.learns]
    held_out, sweep = groups[0].conditions.eval_env, Sweep.from_groups(recipes)
    plots.heading(panel, title)
    if ranking := _ranking_inches(groups):
        above, below = plots.split(panel, (PANEL_INCHES, ranking))
        learning, scores, panel = above.subplots(), below.subplots(), above
        _draw_ranking(scores, groups, colours)
    else:
        widths = (1.5 if sweep and sweep.numbers else 2.4, 1)
        learning, scores = panel.subplots(1, 2, sharey=not held_out, width_ratios=widths)
        _draw_scores(scores, groups, colours, sweep)
    plots.style_axes(learning, "Return in training")
    key = curves.curves_key(groups, colours)
    learning.set_title(key, loc="right", fontsize=9, color=plots.MUTED)
    curves.draw_curves(learning, groups, colours)
    curves.fit_y_axis(learning, *([] if ranking or held_out else [scores]))
    if held_out and not ranking:
        curves.fit_y_axis(scores)
    draw_legend(panel, _legend_entries(groups))


def draw_legend(panel: FigureBase, entries: Colours) -> None:
    if entries:
        panel.legend(
            [Line2D([], [], color=colour, linewidth=2) for colour in entries.values()],
            list(map(_legend_label, entries)),
            loc="outside lower center",
            ncols=_legend_columns(list(entries)),
            frameon=False,
            fontsize=10,
            labelcolor=plots.INK,
        )


def legend_inches(labels: Sequence[str]) -> float:
    lines = sum(_legend_label(label).count("\n") + 1 for label in labels)
    return LINE_INCHES * math.ceil(lines / _legend_columns(labels))


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Label the y axis with one row for each name, from the top down."""
    axes.set_yticks(range(len(labels)), [plots.plain_label(label, 60) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", labelcolor=plots.INK)


def rows_inches(labels: Sequence[str]) -> float:
    tallest = max(plots.plain_label(label, 60).count("\n") + 1 for label in labels)
    return 1.1 + LINE_INCHES * len(labels) * min(tallest, 3)


def _colours(groups: Sequence[SeedGroup]) -> Colours:
    given, best_first = ([g.label for g in order if g.learns] for order in (groups, ranked(groups)))
    return curves.choose_colours(given, best_first)


def _legend_entries(groups: Sequence[SeedGroup]) -> Colours:
    by_label, entries = {group.label: group for group in groups if group.learns}, {}
    for label, colour in _colours(groups).items():
        group = by_label.pop(label)
        seeds = "1 seed" if group.n == 1 else f"{group.n} seeds"
        cut_short = f", {group.cut_short} cut short" if group.cut_short else ""
        entries[f"{label}  ({seeds}{cut_short})"] = colour
    return entries | ({f"the other {len(by_label)}": FAINT} if by_label else {})


def _legend_label(label: str) -> str:
    return plots.plain_label(label, width=LEGEND_CHARACTERS - 20)


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, LEGEND_CHARACTERS // (max(map(len, labels), default=0) + 8))


def _ranking_inches(groups: Sequence[SeedGroup]) -> float:
    """The height of the list that takes the place of colours, or 0 if none is needed."""
    recipes = [group for group in groups if group.learns]
    if len(recipes) <= len(plots.PALETTE) or ((s := Sweep.from_groups(recipes)) and s.numbers):
        return 0
    return rows_inches([group.label for group in groups])


def _scores_title(groups: Sequence[SeedGroup]) -> str:
    metric = next((group.metric for group in groups if group.learns), "score")
    held_out = metric == "score" and groups[0].conditions.eval_env
    return "Held-out score" if held_out else METRICS[metric].capitalize()


def _draw_scores(
    axes: Axes, groups: Sequence[SeedGroup], colours: Colours, sweep: Sweep | None
) -> None:
    """Scores against the swept setting, or else side by side."""
    recipes = [group for group in groups if group.learns]
    label = plots.plain_label(sweep.setting if sweep else SCORES_KEY, 24)
    plots.style_axes(axes, _scores_title(groups), label)
    if sweep and sweep.numbers:
        places, spacing = sweep.numbers, 0.0
        scale_axis(axes, list(places.values()))
        if len(places) <= MOST_TICKS:
            axes.set_xticks(list(places.values()))
        line = sorted((places[g.label], g.mean) for g in recipes if g.label in places)
        axes.plot(*np.array([p for p in line if p[1] is not None]).reshape(-1, 2).T, color=FAINT)
        curves.draw_levels(axes, [group for group in recipes if group.label not in places])
    else:
        places, spacing = {group.label: index for index, group in enumerate(recipes)}, 1.0
        axes.set(xticks=[], xlim=(-0.6, len(recipes) - 0.4))
        if sweep:
            axes.set_xticks(
                list(places.values()), [plots.plain_label(sweep.texts[k], 14) for k in places]
            )
    if sum(len(tick.get_text()) + 2 for tick in axes.get_xticklabels()) > (34 if spacing else 44):
        axes.tick_params(axis="x", labelrotation=40, labelrotation_mode="xtick")
    for group in (group for group in recipes if group.label in places):
        place, colour = places[group.label], colours.get(group.label, plots.MUTED)
        _draw_seeds(axes, group, place + spacing * np.linspace(-0.3, -0.05, group.n), colour)
        _draw_mean(axes, group, place + spacing * 0.18, colour)
    fixed = [group for group in groups if not group.learns]
    curves.draw_levels(axes, fixed, labelled=bool(groups[0].conditions.eval_env))


def _draw_ranking(axes: Axes, groups: Sequence[SeedGroup], colours: Colours) -> None:
    plots.style_axes(axes, _scores_title(groups), SCORES_KEY)
    for place, group in enumerate(in_order := ranked(groups)):
        colour = colours.get(group.label, plots.MUTED if group.learns else plots.INK)
        _draw_seeds(axes, group, np.full(group.n, place), colour, across=True)
        _draw_mean(axes, group, place, colour, across=True)
        if not group.learns and group.mean is not None:
            axes.axvline(group.mean, color=plots.INK, linestyle=(0, (4, 3)), linewidth=1)
    scores = [score for group in groups for score in group.per_seed if score is not None]
    if scores and (margin := 0.04 * np.ptp(scores)):
        axes.set_xlim(min(scores) - margin, max(scores) + margin)
    name_rows(axes, [group.label for group in in_order])


def _draw_seeds(
    axes: Axes,
    group: SeedGroup,
    places: Float[np.ndarray, " seeds"],
    colour: str,
    across: bool = False,
) -> None:
    for place, seed, result in zip(places, group.seeds, group.per_seed, strict=True):
        if result is not None:
            marker = "o" if seed.history.status == "finished" else "X"
            point = (result, place) if across else (place, result)
            axes.plot(*point, marker, color=colour, ms=4.5, alpha=0.5, mew=0)


def _draw_mean(
    axes: Axes, group: SeedGroup, place: float, colour: str, across: bool = False
) -> None:
    if group.ci and group.mean is not None:
        (axes.hlines if across else axes.vlines)(place, *group.ci, color=colour, linewidth=2)
        point = (group.mean, place) if across else (place, group.mean)
        axes.plot(*point, "o", color=colour, ms=6)
