"""The picture of `train`: each seed's return and evaluations, above its diagnostics."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from steadygrad.reports import plots
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.logs import read_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DIAGNOSTICS = {
    "entropy": "Entropy",
    "kl": "KL of an update",
    "policy_loss": "Policy loss",
    "gradient_norm": "Gradient norm",
    "value_loss": "Value loss",
    "explained_variance": "Explained variance",
}
POINTS, MOST_SEEDS, COLUMNS = 100, 10, 3

Values = Float[np.ndarray, " rows"]


def plot_training(runs: Sequence[RunFolder]) -> Figure:
    shown = runs[:MOST_SEEDS]
    metrics = [read_columns(run.log_file("metrics"), ["step", *DIAGNOSTICS]) for run in shown]
    names = [name for name in DIAGNOSTICS if any(name in logged for logged in metrics)]
    rows = -(-len(names) // COLUMNS)
    figure = plots.new_figure(10, height := 3.8 + 2 * rows)
    # The automatic layout would double the time that every `train` spends on this picture.
    figure.set_layout_engine("none")
    margins = {"left": 0.07, "right": 0.98, "top": 1 - 0.45 / height, "bottom": 0.55 / height}
    ratios = [2, *[1] * rows]
    grid = figure.add_gridspec(
        1 + rows, COLUMNS, height_ratios=ratios, hspace=0.45, wspace=0.28, **margins
    )

    _draw_returns(figure.add_subplot(grid[0, :]), shown, len(runs))
    for place, name in enumerate(names):
        axes = figure.add_subplot(grid[1 + place // COLUMNS, place % COLUMNS])
        _style(axes, DIAGNOSTICS[name], ticks=4)
        for index, logged in enumerate(metrics):
            if name in logged:
                _draw_means(axes, logged["step"], logged[name], color=plots.colour(index), lw=1)
        if name == "explained_variance" and axes.get_ylim()[0] < -1:
            axes.set_ylim(-1, 1)
    figure.axes[-1].set_xlabel("Steps", color=plots.MUTED)
    return figure


def _draw_returns(axes: Axes, runs: Sequence[RunFolder], seeds: int) -> None:
    first, evaluated = runs[0].history(), False
    title = f"Return of {first.label} on {first.env}"
    if seeds > len(runs):
        title += f", {len(runs)} of {seeds} seeds"
    _style(axes, plots.plain_label(textwrap.shorten(title, 95), 100), ticks=8)
    for index, run in enumerate(runs):
        episodes, colour = run.episodes(), plots.colour(index)
        label = f"seed {run.settings['seed']}" if len(runs) > 1 else "training"
        style = {"color": colour, "linestyle": plots.line_style(index), "label": label}
        _draw_means(axes, episodes["step"], episodes["return"], **style)
        if evaluations := read_columns(run.log_file("evaluations"), ["step", "return"]):
            axes.plot(*evaluations.values(), "o", color=colour, ms=4.5, mfc="white")
            evaluated = True
    if evaluated:
        label = plots.plain_label(
            f"evaluation on {first.eval_env}" if first.eval_env else "evaluation"
        )
        axes.plot([], [], "o", color=plots.MUTED, ms=4.5, mfc="white", label=label)
    if evaluated or len(runs) > 1:
        axes.legend(frameon=False, fontsize=9, ncols=1 + len(runs) // 5, labelcolor=plots.INK)


def _style(axes: Axes, title: str, ticks: int) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    plots.style_axes(axes, title)
    axes.xaxis.set(
        major_locator=MaxNLocator(ticks, integer=True, steps=(1, 2, 2.5, 5, 10)),
        major_formatter=EngFormatter(sep=""),
    )
    axes.yaxis.set_major_locator(MaxNLocator(ticks + 1, steps=(1, 2, 5, 10)))


def _draw_means(axes: Axes, steps: Any, values: Values, **style: Any) -> None:
    """Draw the mean of the measured values in each slice of the steps that has any."""
    steps, values = steps[known := np.isfinite(values)], values[known]
    slices = ((steps - 1) * POINTS // steps.max(initial=1)).astype(int).clip(0)
    counts = np.bincount(slices)
    x, y = (np.bincount(slices, sums)[counts > 0] / counts[counts > 0] for sums in (steps, values))
    axes.plot(x, y, marker="." if len(x) < 10 else "", **style)
