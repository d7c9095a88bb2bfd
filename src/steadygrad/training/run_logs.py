"""The logs that one seed writes while it trains."""

from contextlib import ExitStack, closing
from typing import Self

import numpy as np
from jaxtyping import Int64

from steadygrad.runs.folder import RunFolder
from steadygrad.runs.logs import Log
from steadygrad.runs.tensorboard import TensorBoardWriter
from steadygrad.training.callbacks import evaluation_metrics
from steadygrad.training.episode_tracker import Columns, EpisodeTracker


class RunLogs:
    """Opened without any rows that were written after the checkpoint."""

    def __init__(
        self,
        folder: RunFolder,
        tracker: EpisodeTracker,
        sizes: Int64[np.ndarray, "2"],
        tensorboard: bool,
    ) -> None:
        with ExitStack() as stack:

            def opened(name: str, counter: str, count: np.int64, size: int = 0) -> Log:
                log = Log(folder.log_file(name), counter, int(count), size)
                return stack.enter_context(closing(log))

            self._episodes = opened("episodes", "episode", tracker.episodes, sizes[0])
            self._metrics = opened("metrics", "update", tracker.updates, sizes[1])
            self._evaluations = opened("evaluations", "step", tracker.steps)
            self._callback = opened("callback", "step", tracker.steps)
            self._tensorboard = None
            if tensorboard:
                writer = TensorBoardWriter(folder.path, int(tracker.steps))
                self._tensorboard = stack.enter_context(closing(writer))
            self._stack = stack.pop_all()
        self.last_evaluated = self._evaluations.last

    @property
    def sizes(self) -> Int64[np.ndarray, "2"]:
        """The bytes that a checkpoint relies on."""
        return np.array([self._episodes.size, self._metrics.size])

    def add_updates(self, episodes: Columns, metrics: Columns) -> None:
        self._episodes.append(episodes)
        self._metrics.append(metrics)
        self._show(metrics)

    def add_evaluation(self, row: dict[str, float]) -> None:
        self.last_evaluated = step = int(row["step"])
        self._evaluations.append(_as_columns(row))
        self._show(_as_columns({"step": step} | evaluation_metrics(row)))

    def add_from_callback(self, columns: Columns) -> None:
        if columns:
            self._callback.append(columns)
            self._show(columns)

    def sync(self) -> None:
        for log in (self._episodes, self._metrics, self._evaluations, self._callback):
            log.sync()

    def _show(self, columns: Columns) -> None:
        if self._tensorboard:
            self._tensorboard.append(columns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def _as_columns(row: dict[str, float]) -> Columns:
    return {name: np.array([value]) for name, value in row.items()}
