"""A copy of the metrics for TensorBoard."""

import socket
import struct
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from steadygrad.errors import import_extra
from steadygrad.storage.files import writing


def require_tensorboard() -> ModuleType:
    return import_extra("tensorboardX", "tensorboard", "TensorBoard output")


class TensorBoardWriter:
    """Writes the event file itself: tensorboardX's writer blocks for ever after a write error."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        self._library = require_tensorboard()
        # TensorBoard reads files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._path = folder / "tensorboard" / name
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            self._file = self._path.open("ab")
        # At a START, TensorBoard hides whatever an earlier process wrote after the checkpoint.
        start = {"step": resumed_at + 1, "session_log": {"status": "START"}}
        self._write([{"file_version": "brain.Event:2"}, start])

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        scalar = self._library.summary.scalar
        self._write(
            {"step": int(step), "summary": scalar(name, float(value))}
            for name in columns.keys() - {"step"}
            for step, value in zip(columns["step"], columns[name], strict=True)
            if np.isfinite(value)
        )

    def close(self) -> None:
        with suppress(OSError):  # only a write that has already raised leaves anything to flush
            self._file.close()

    def _write(self, events: Iterable[dict[str, Any]]) -> None:
        """As TFRecords: a length and then the data, each followed by its checksum."""
        checksum = self._library.record_writer.masked_crc32c
        with writing(self._path):
            for fields in events:
                event = self._library.proto.event_pb2.Event(wall_time=time.time(), **fields)
                data = event.SerializeToString()
                for part in (struct.pack("<Q", len(data)), data):
                    self._file.write(part + struct.pack("<I", checksum(part)))
            self._file.flush()
