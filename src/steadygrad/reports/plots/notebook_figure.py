"""A figure that shows itself in a notebook."""

from matplotlib.figure import Figure

from steadygrad.reports.plots import png_bytes, screen_width


class NotebookFigure(Figure):
    """IPython draws a plain Figure only once pyplot has started the inline back end."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png_bytes(self), {"width": screen_width(self)}
