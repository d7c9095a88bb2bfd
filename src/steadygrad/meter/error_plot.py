"""The plot of each estimator's error against the size of the batch."""

from typing import TYPE_CHECKING

import numpy as np

from steadygrad.meter.statistics import LEVEL, GradientError
from steadygrad.reports import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORT_LABEL = 30


def error_plot(
    title: str,
    rows: list[tuple[str, GradientError]],
    episodes: int,
    batches: int,
    target_size: float,
) -> Figure:
    """Plot the error of the mean of k independent batches: bias² + variance / k."""
    columns = 3 if max(len(label) for label, _ in rows) <= SHORT_LABEL else 1
    figure = plots.new_figure(height=5 + 0.2 * len(rows) / columns)
    axes, k = figure.subplots(), np.geomspace(1, batches, 64)
    for index, (label, row) in enumerate(rows):
        value, low, high = np.array(row.variance)[:, None] / k
        # A bias that the test did not find is noise, so it only widens the band.
        value += row.bias2.value * (row.p_value <= LEVEL)
        name, shade = plots.plain_label(label, 110), plots.colour(index)
        axes.plot(k * episodes, value, plots.line_style(index), color=shade, label=name)
        band = low + row.bias2.low * (row.p_value <= LEVEL), high + row.bias2.high
        alpha = min(0.12, 0.25 / len(rows))  # many bands would hide the lines
        axes.fill_between(k * episodes, *band, color=shade, alpha=alpha, linewidth=0)
    if target_size > 0:
        name = "as large as the gradient"
        axes.axhline(target_size**2, color=plots.MUTED, linestyle=":", label=name)
    drawn = target_size > 0 or any(row.mse.value > 0 for _, row in rows)
    axes.set(xscale="log", yscale="log" if drawn else "linear", xlim=(episodes, episodes * batches))
    title = plots.plain_label(title, 90)
    plots.style_axes(axes, title, "episodes in the estimate", "mean squared error")
    figure.legend(loc="outside lower left", ncols=columns, frameon=False, fontsize=9)
    return figure
