"""A copy of the metrics for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

from steadygrad.errors import import_extra


def require_tensorboard() -> ModuleType:
    return import_extra("tensorboardX", "tensorboard", "TensorBoard output")


class Board:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        # TensorBoard hides whatever an earlier process wrote after the checkpoint.
        self._writer = require_tensorboard().SummaryWriter(
            str(folder / "tensorboard"), purge_step=resumed_at + 1, flush_secs=10
        )

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        for name in columns.keys() - {"step"}:
            for step, value in zip(columns["step"], columns[name], strict=True):
                if np.isfinite(value):
                    self._writer.add_scalar(name, float(value), int(step))

    def close(self) -> None:
        self._writer.close()
