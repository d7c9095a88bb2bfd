"""Showing how training is going: as bars on a terminal, in a notebook's cell, or as lines."""

import math
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import rich.progress
from rich.console import Console
from rich.table import Column

from steadygrad.errors import InputError
from steadygrad.reports.tables import format_cell
from steadygrad.training.hooks import Progress


@contextmanager
def shown(progress: Progress | bool | None) -> Iterator[Progress]:
    """The user's own object, nothing for False, or else the display that suits the output."""
    if progress is False:
        yield Progress()
    elif progress is None or progress is True:
        console = Console(stderr=True)
        on_terminal = console.is_terminal and sys.stderr.isatty()
        display = InNotebook() if console.is_jupyter else Bars(console) if on_terminal else Lines()
        with closing(display):
            yield display
    elif hasattr(progress, "advance"):
        yield progress
    else:
        raise InputError("progress must be False, or an object with begin and advance.")


class Tally(Progress):
    """Keeps each recipe's share of the work done, and its seeds' latest returns."""

    def __init__(self) -> None:
        self._updating = threading.Lock()

    def begin(self, labels: list[str], seeds: int) -> None:
        self._labels, self._seeds = labels, seeds
        self._fractions: dict[str, dict[int, float]] = defaultdict(dict)
        self._returns: dict[str, dict[int, float]] = defaultdict(dict)

    def advance(self, label: str, seed: int, fraction: float, recent_return: float) -> None:
        with self._updating:
            self._fractions[label][seed] = fraction
            if not math.isnan(recent_return):
                self._returns[label][seed] = recent_return
            self.show(label)

    def show(self, label: str) -> None:
        """Update the display, now that this recipe has advanced."""

    def close(self) -> None:
        """Take the display away."""

    def done(self, label: str) -> float:
        return sum(self._fractions[label].values()) / self._seeds

    def status(self, label: str) -> str:
        returns = self._returns[label].values()
        return f"return {format_cell(statistics.fmean(returns))}" if returns else ""

    def line(self, label: str) -> str:
        return f"{format_cell(label)}: {self.done(label):.0%}  {self.status(label)}".rstrip()


class Lines(Tally):
    """For a pipe or a log file. The lines come further apart as a run goes on."""

    SECONDS, LONGEST_SECONDS = 10.0, 300.0

    def __init__(self) -> None:
        super().__init__()
        self._began = self._last = time.monotonic()

    def show(self, label: str) -> None:
        now = time.monotonic()
        if now - self._last >= min(
            max(self.SECONDS, (now - self._began) / 10), self.LONGEST_SECONDS
        ):
            self._last, done = now, statistics.fmean(map(self.done, self._labels))
            whole = f" ({done:.0%} of all)" if len(self._labels) > 1 else ""
            with suppress(OSError):  # a closed pipe must not fail the run
                print(f"[{now - self._began:.0f} s] {self.line(label)}{whole}", file=sys.stderr)


class InNotebook(Tally):
    """One output of the cell, which is rewritten in place and emptied at the end."""

    SECONDS = 0.5

    def __init__(self) -> None:
        super().__init__()
        self._output: Any = None
        self._last = -math.inf

    def begin(self, labels: list[str], seeds: int) -> None:
        super().begin(labels, seeds)
        self._write("Compiling…")

    def show(self, label: str) -> None:
        if (now := time.monotonic()) - self._last >= self.SECONDS:
            self._last = now
            self._write("\n".join(map(self.line, self._labels)))

    def close(self) -> None:
        if self._output:
            self._write("")

    def _write(self, text: str) -> None:
        from IPython.display import display

        if self._output:
            self._output.update({"text/plain": text}, raw=True)
        else:
            self._output = display({"text/plain": text}, raw=True, display_id=True)


class Bars(Tally):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._display = rich.progress.Progress(
            rich.progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(overflow="fold")
            ),
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TaskProgressColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            rich.progress.TimeRemainingColumn(compact=True),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),  # or a callback's prints would leave their pipe
        )
        self._bars: dict[str, rich.progress.TaskID] = {}

    def begin(self, labels: list[str], seeds: int) -> None:
        super().begin(labels, seeds)
        for bar in self._bars.values():  # of a search's round before
            self._display.remove_task(bar)
        add = partial(self._display.add_task, start=False, total=1, status="compiling")
        self._bars = {label: add(format_cell(label)) for label in labels}
        self._display.start()

    def show(self, label: str) -> None:
        self._display.start_task(bar := self._bars[label])
        self._display.update(bar, completed=self.done(label), status=self.status(label))

    def close(self) -> None:
        if self._bars:
            self._display.stop()
