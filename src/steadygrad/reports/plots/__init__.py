"""The look that every plot shares. Nothing here changes Matplotlib's global settings."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from steadygrad.reports.tables import format_cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase, SubFigure

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
INK, MUTED, GRID = "#1F2328", "#59636E", "#E6E9ED"
SCREEN_DPI = 90


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def line_style(index: int) -> str:
    """Tells lines apart once the colours repeat."""
    return ("-", "--", ":", "-.")[index // len(PALETTE) % 4]


def plain_label(label: str, width: int = 48) -> str:
    """A user's text, wrapped, in a form that Matplotlib will not read as mathematics."""
    return textwrap.fill(format_cell(label), width).replace("$", r"\$")


def new_figure(width: float = 9.0, height: float = 5.0) -> Figure:
    """An empty figure of this many inches. It needs no display, and pyplot never sees it."""
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    from steadygrad.reports.plots.notebook_figure import NotebookFigure

    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1)
    return NotebookFigure(figsize=(width, height), dpi=160, layout=layout, facecolor="white")


def split(panel: "FigureBase", heights: Sequence[float]) -> list["SubFigure"]:
    """Panels one above the other."""
    return list(panel.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)


def heading(panel: "FigureBase", title: str) -> None:
    text = plain_label(title, width=90)
    panel.suptitle(text, x=0.012, ha="left", color=INK, fontsize=12, fontweight="bold")


def style_axes(axes: "Axes", title: str = "", x_label: str = "", y_label: str = "") -> None:
    axes.set_title(title, loc="left", color=INK, fontsize=11, fontweight="bold")
    axes.set_xlabel(x_label, color=MUTED)
    axes.set_ylabel(y_label, color=MUTED)
    axes.set_facecolor("white")
    axes.set_axisbelow(True)
    axes.grid(axis="y", color=GRID)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(which="both", colors=MUTED, labelsize=9, left=False)


def screen_width(figure: "Figure") -> int:
    """In CSS pixels. The image has more, so that it stays sharp on a dense screen."""
    return round(figure.get_figwidth() * SCREEN_DPI)


def png_bytes(figure: "Figure") -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi="figure", metadata={"Software": "steadygrad"})
    return image.getvalue()
