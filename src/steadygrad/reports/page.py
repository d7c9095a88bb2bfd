"""A report as one HTML file that needs no other file, script or network."""

import base64
from collections.abc import Sequence

import jinja2

from steadygrad.reports.tables import Table, format_cell


def render_page(title: str, verdict: Sequence[str], png: bytes, tables: Sequence[Table]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("steadygrad.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("page.html.jinja").render(
        title=format_cell(title),
        verdict=map(format_cell, verdict),
        png=base64.b64encode(png).decode(),
        tables=tables,
    )
