"""The live display on a terminal: one bar for each recipe."""

import math
import statistics
import threading
from collections import defaultdict
from typing import Self

import rich.progress
from rich.console import Console
from rich.table import Column

from steadygrad.reports.tables import format_cell
from steadygrad.training.hooks import Progress


class LiveProgress(Progress):
    def __init__(self, console: Console) -> None:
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
        )
        self._bars: dict[str, rich.progress.TaskID] = {}
        self._fractions: dict[str, dict[int, float]] = defaultdict(dict)
        self._returns: dict[str, dict[int, float]] = defaultdict(dict)
        self._updating = threading.Lock()

    def begin(self, labels: list[str], seeds: int) -> None:
        for bar in self._bars.values():  # of the environment before, if a config has several
            self._display.remove_task(bar)
        for by_label in (self._bars, self._fractions, self._returns):
            by_label.clear()
        for label in labels:
            self._bars[label] = self._display.add_task(
                format_cell(label), start=False, total=seeds, status="compiling"
            )
        self._display.start()

    def advance(self, label: str, seed: int, fraction: float, recent_return: float) -> None:
        with self._updating:
            fractions, returns = self._fractions[label], self._returns[label]
            fractions[seed] = fraction
            if not math.isnan(recent_return):
                returns[seed] = recent_return
            status = f"return {format_cell(statistics.fmean(returns.values()))}" if returns else ""
            self._display.start_task(bar := self._bars[label])
            self._display.update(bar, completed=sum(fractions.values()), status=status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bars:
            self._display.stop()
