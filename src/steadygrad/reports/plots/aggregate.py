"""The picture of recipes over several environments."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadygrad.reports import plots
from steadygrad.reports.aggregate import Aggregate
from steadygrad.reports.aggregate.statistics import Estimate
from steadygrad.reports.aggregate.tables import normalisation
from steadygrad.reports.plots import curves
from steadygrad.reports.plots.comparison import draw_legend, legend_inches, name_rows, rows_inches
from steadygrad.reports.plots.curves import FAINT, Colours
from steadygrad.reports.seed_groups import Conditions, SeedGroup, by_conditions

COLUMNS, PANEL_INCHES = 3, 2.9


def plot_aggregate(aggregate: Aggregate, groups: Sequence[SeedGroup]) -> Figure:
    """Interquartile means and improvements, then the profile and each environment's curves."""
    given = list(dict.fromkeys(group.label for group in groups if group.learns))
    names = [row.name for row in aggregate.ranked]
    colours = curves.choose_colours(given, [name for name in names if name in given])
    entries = dict(colours)
    if others := len(given) - len(colours):
        entries[f"the other {others}"] = FAINT

    tasks = by_conditions(groups)
    columns = 2 if len(tasks) == 3 else COLUMNS  # with the profile, four panels make a square
    lines = math.ceil((len(tasks) + 1) / columns)
    heights = rows_inches(names) + 0.9, lines * PANEL_INCHES + legend_inches(list(entries)) + 0.3
    figure = plots.new_figure(10, sum(heights))
    above, below = plots.split(figure, heights)
    plots.heading(above, f"Normalised scores over {len(tasks)} environments")
    above.supxlabel(plots.plain_label(normalisation(aggregate), 130), fontsize=9, color=plots.MUTED)

    means, chances = above.subplots(1, 2, sharey=True)
    plots.style_axes(means, "Interquartile mean", "with its 95% interval")
    _draw_estimates(means, names, {row.name: row.iqm for row in aggregate.rows}, colours)
    plots.style_axes(chances, "Probability of improvement", "of the best recipe over each row")
    against = {name: chance for name, (chance, _) in aggregate.against_best().items()}
    _draw_estimates(chances, names, against, colours)
    chances.axvline(0.5, color=plots.MUTED, linewidth=0.8, linestyle=":")
    chances.set_xlim(-0.03, 1.03)
    name_rows(means, names)

    _draw_profiles(below.add_subplot(lines, columns, 1), aggregate, colours)
    for index, (conditions, rows) in enumerate(tasks.items(), start=2):
        axes = below.add_subplot(lines, columns, index)
        plots.style_axes(axes, _env_title(conditions), "", "Return in training")
        curves.draw_curves(axes, rows, colours)
        curves.fit_y_axis(axes)
    draw_legend(below, entries)
    return figure


def _env_title(conditions: Conditions) -> str:
    held_out = f", scored on {conditions.eval_env}" if conditions.eval_env else ""
    return plots.plain_label(f"{conditions.env}{held_out}", 28)


def _draw_estimates(
    axes: Axes, names: Sequence[str], estimates: Mapping[str, Estimate], colours: Colours
) -> None:
    for name, (value, ci) in estimates.items():
        place, colour = names.index(name), colours.get(name, plots.MUTED)
        axes.plot(value, place, "o", color=colour, markersize=6)
        if ci:
            axes.hlines(place, *ci, color=colour, linewidth=2)


def _draw_profiles(axes: Axes, aggregate: Aggregate, colours: Colours) -> None:
    plots.style_axes(axes, "Performance profile", "Normalised score", "Share of runs above it")
    axes.set_ylim(-0.03, 1.03)
    x, few = aggregate.thresholds, len(aggregate.rows) <= len(plots.PALETTE)
    for row in aggregate.rows:
        if row.name in colours:
            axes.plot(x, row.profile, color=colours[row.name], linewidth=2, zorder=3)
            if few and row.profile_ci is not None:
                axes.fill_between(x, *row.profile_ci, color=colours[row.name], alpha=0.15, lw=0)
        elif row.learns:
            axes.plot(x, row.profile, color=FAINT, linewidth=0.8)
