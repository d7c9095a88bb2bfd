"""The plot of each estimator's error against the size of the batch."""

from typing import TYPE_CHECKING

import numpy as np

from steadygrad.meter.statistics import LEVEL, Score
from steadygrad.reports.plots import (
    MUTED,
    colour,
    line_style,
    new_figure,
    plain_label,
    style_axes,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT_LABEL = 30


def error_plot(
    title: str, rows: list[tuple[str, Score]], episodes: int, batches: int, target_size: float
) -> "Figure":
    """The mean of k independent batches has the error bias² + variance / k."""
    columns = 3 if max(len(label) for label, _ in rows) <= SHORT_LABEL else 1
    figure = new_figure(height=5 + 0.2 * len(rows) / columns)
    axes, k = figure.subplots(), np.geomspace(1, batches, 64)
    for index, (label, score) in enumerate(rows):
        value, low, high = np.array(score.variance)[:, None] / k
        # A bias that the test did not find is noise, so it only widens the band.
        value += score.bias2.value * (score.p_value <= LEVEL)
        name, shade = plain_label(label, 110), colour(index)
        axes.plot(k * episodes, value, line_style(index), color=shade, label=name)
        band = low + score.bias2.low * (score.p_value <= LEVEL), high + score.bias2.high
        alpha = min(0.12, 0.25 / len(rows))  # many bands would hide the lines
        axes.fill_between(k * episodes, *band, color=shade, alpha=alpha, linewidth=0)
    if target_size > 0:
        axes.axhline(target_size**2, color=MUTED, linestyle=":", label="as large as the gradient")
    drawn = target_size > 0 or any(score.mse.value > 0 for _, score in rows)
    axes.set(xscale="log", yscale="log" if drawn else "linear", xlim=(episodes, episodes * batches))
    style_axes(axes, plain_label(title, 90), "episodes in the estimate", "mean squared error")
    figure.legend(loc="outside lower left", ncols=columns, frameon=False, fontsize=9)
    return figure
