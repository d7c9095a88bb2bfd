"""One table for the terminal, Markdown, CSV and HTML. Its strings stay text in all four."""

import base64
import csv
import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.text import Text

from steadygrad.errors import InputError
from steadygrad.storage.files import spreadsheet_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | int | float | None

PLAIN_TEXT_WIDTH = 120
COLUMN_GAP = 2
WRAPPED_WIDTH = 30  # the least that a last column of many words is given


def format_cell(value: Cell) -> str:
    """A value as people read it: 1,000,000; 475.2; -0.0612; 3.1e-07; a dash for None."""
    if value is None:
        return "-"
    if isinstance(value, str):
        # A control character in a label could break a row in two or drive the terminal.
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], value)
    if isinstance(value, Integral):
        return f"{value:,}"
    size = abs(value)
    if size == 0:
        return "0"
    if not 1e-3 <= size < 1e9:
        return f"{value:.3g}"
    if size >= 999.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if size >= 9.995 else f"{value:#.3g}"


def format_interval(interval: tuple[float, float] | None) -> str | None:
    return " to ".join(map(format_cell, interval)) if interval else None


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class Table:
    """Rows of values, each named by its first cell, with sentences to print beneath."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    notes: Sequence[str] = ()
    prose: bool = False  # the last column holds sentences, which wrap
    lead: str = ""  # what the table shows, printed above it

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.title:
            yield Text(format_cell(self.title), style="bold")
        if self.lead:
            yield Text(f"\n{format_cell(self.lead)}")
        for block, indices in enumerate(self._blocks(options.max_width)):
            if block or self.title or self.lead:
                yield Text()
            yield self._rich_block(indices, options.max_width)
        for note in self.notes:
            yield Text(f"\n{format_cell(note)}")

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=PLAIN_TEXT_WIDTH, color_system=None, force_jupyter=False)
        console.print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def markdown(self) -> str:
        header, *body = (map(_markdown_text, row) for row in (self.columns, *self.rows))
        rule = ("--:" if self._is_numeric(i) else ":--" for i in range(len(self.columns)))
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
        title = self.title and f"### {_markdown_text(self.title)}"
        parts = title, _markdown_text(self.lead), grid, *map(_markdown_text, self.notes)
        return "\n\n".join(filter(None, parts)) + "\n"

    def csv(self) -> str:
        """The header and the rows alone, with numbers at full precision."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            map(_csv_value, row) for row in (self.columns, *self.rows)
        )
        return text.getvalue()

    def html(self) -> str:
        sides = ["right" if self._is_numeric(i) else "left" for i in range(len(self.columns))]

        def line(tag: str, row: Sequence[Cell]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{_html_text(value)}</{tag}>'
                for side, value in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>\n"

        title = self.title and f"<h3>{_html_text(self.title)}</h3>"
        lead = self.lead and f'<p class="lead">{_html_text(self.lead)}</p>'
        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f"\n<p>{_html_text(note)}</p>" for note in self.notes)
        # The two classes stop a notebook's MathJax from typesetting a label such as $x$.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{title}{lead}<table>\n'
            f"<thead>{line('th', self.columns)}</thead>\n<tbody>{body}</tbody></table>{notes}</div>"
        )

    def _is_numeric(self, index: int) -> bool:
        return not any(isinstance(row[index], str) for row in self.rows)

    def _width(self, index: int) -> int:
        return max(cell_len(format_cell(row[index])) for row in (self.columns, *self.rows))

    def _span(self, indices: list[int]) -> int:
        return sum(self._width(index) + COLUMN_GAP for index in indices)

    def _blocks(self, width: int) -> Iterator[list[int]]:
        """Groups of columns that fit. A wide table goes on below, with its first column again."""
        block = [0]
        for index in range(1, len(self.columns)):
            wraps = index == len(self.columns) - 1 and all(
                len(word) <= WRAPPED_WIDTH
                for row in self.rows
                for word in format_cell(row[index]).split()
            )
            own = min(self._width(index), WRAPPED_WIDTH) if wraps else self._width(index)
            if self._span(block) + own > width and len(block) > 1 and not self.prose:
                yield block
                block = [0]
            block.append(index)
        yield block

    def _rich_block(self, indices: list[int], width: int) -> rich.table.Table:
        room = max(width - self._span(indices[:-1]), WRAPPED_WIDTH)
        block = rich.table.Table(
            box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for index in indices:
            block.add_column(
                Text(format_cell(self.columns[index])),
                justify="right" if self._is_numeric(index) else "left",
                overflow="fold",
                no_wrap=self.prose and index < len(self.columns) - 1,
                max_width=room if index == indices[-1] else None,
            )
        for row in self.rows:
            block.add_row(*(Text(format_cell(row[index])) for index in indices))
        return block


class Result(ABC):
    """What a command returns. It prints as a table, in a terminal or a notebook.

    A result with a picture defines `plot()`, and a notebook shows that figure under the tables.
    """

    failed = False  # whether some of the work failed, which the exit status then says

    @abstractmethod
    def table(self) -> Table: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    def tables(self) -> list[Table]:
        return [self.table()]

    @classmethod
    def across_envs(cls, results: Sequence[Self]) -> Any:
        """A result that sums up those of several environments, if this kind has one."""
        return None

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.tables()))

    def __rich__(self) -> Group:
        return Group(*[part for table in self.tables() for part in (Text(), table)][1:])

    def _repr_html_(self) -> str:
        return "\n".join([*(table.html() for table in self.tables()), self._picture_html()])

    def _picture_html(self) -> str:
        from steadygrad.reports.plots import png_bytes, screen_width

        if not hasattr(self, "plot"):
            return ""
        figure = self.plot()
        source, width = data_url(png_bytes(figure), "image/png"), screen_width(figure)
        return f'<img src="{source}" width="{width}" style="max-width:100%" alt="A plot">'


@dataclass(repr=False)
class ResultsByEnv(Result):
    """One command's results on several environments, by their names."""

    each: dict[str, Any]

    def __post_init__(self) -> None:
        results = list(self.each.values())
        self.failed = any(result.failed for result in results)
        self.overall = results[0].across_envs(results)

    def table(self) -> Table:
        """Every environment's rows in one table. A column that one lacks is empty there."""
        tables = {env: result.table() for env, result in self.each.items()}
        columns = list(dict.fromkeys(name for table in tables.values() for name in table.columns))
        rows = [
            [env, *map(dict(zip(table.columns, row, strict=True)).get, columns)]
            for env, table in tables.items()
            for row in table.rows
        ]
        notes = [
            f"{env}: {note}"
            for env, table in tables.items()
            for note in filter(None, (table.lead, *table.notes))
        ]
        return Table(["environment", *columns], rows, notes=notes)

    def tables(self) -> list[Table]:
        if self.overall:
            return self.overall.tables()
        return [table for result in self.each.values() for table in result.tables()]

    def plot(self) -> Figure:
        """The recipes over all the environments."""
        if not self.overall:
            raise InputError("These results share no plot. Use .each[ENV].plot() for one of them.")
        return self.overall.plot()

    def to_json(self) -> dict[str, Any]:
        each = {env: result.to_json() for env, result in self.each.items()}
        overall = self.overall.to_json() if self.overall else {}
        shared = {key: overall[key] for key in ("aggregate", "verdict", "files") if key in overall}
        return {"each": each} | shared

    def _repr_html_(self) -> str:
        shown = [self.overall] if self.overall else self.each.values()
        return "\n".join(result._repr_html_() for result in shown)


def _html_text(value: Cell) -> str:
    return escape(format_cell(value))


def _markdown_text(value: Cell) -> str:
    # An underscore inside a word is not markup, and settings are full of them.
    markup = r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", format_cell(value))


def _csv_value(value: Cell) -> Cell:
    if not isinstance(value, str):
        return value if value is not None and not math.isnan(value) else None
    return spreadsheet_text(format_cell(value))
