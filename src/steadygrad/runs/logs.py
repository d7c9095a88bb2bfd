"""The CSV logs. They only grow, except that a run that resumes cuts them back to its checkpoint."""

import io
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from steadygrad.errors import InputError
from steadygrad.storage.files import writing

_EPISODE_ROW = np.dtype([("step", int), ("episode", int), ("return", float), ("length", int)])
_FORMATS = {"i8": "%d", "f8": "%.10g", "f4": "%.6g"}


class Log:
    def __init__(self, path: Path, size: int = 0) -> None:
        """Open the log with only its first `size` bytes."""
        if size and (not path.exists() or path.stat().st_size < size):
            raise InputError(f"{path} is shorter than when the checkpoint was saved.")
        self.path, self.size, self._names = path, size, list[str]()
        if size:  # a log that an earlier version began keeps its columns
            with path.open(errors="replace") as file:
                self._names = file.readline().rstrip().split(",")
        with writing(path):
            self._file = path.open("ab", buffering=0)
            self._file.truncate(size)

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add rows, after the header if they are the first. NaN leaves its cell empty."""
        if self._names:
            if not set(self._names) <= columns.keys():
                raise InputError(f"{self.path} is damaged: its header has other columns.")
            columns = {name: columns[name] for name in self._names}
        line = ",".join(_FORMATS[column.dtype.str[1:]] for column in columns.values()) + "\n"
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        header = "" if self.size else ",".join(columns) + "\n"
        text = header + "".join(line % row for row in rows).replace("nan", "")
        content = memoryview(text.encode())
        with writing(self.path):
            while content:
                written = self._file.write(content)
                content, self.size = content[written:], self.size + written

    def sync(self) -> None:
        with writing(self.path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def read_episodes(path: Path) -> Shaped[np.ndarray, " rows"]:
    """Rows of step, episode, return and length. A last line that a crash cut short is left out."""
    content = path.read_bytes() if path.exists() else b""
    body = content[content.find(b"\n") + 1 : content.rfind(b"\n") + 1]
    if not body:
        return np.zeros(0, _EPISODE_ROW)
    try:
        rows = np.loadtxt(io.BytesIO(body), _EPISODE_ROW, delimiter=",", ndmin=1)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not np.array_equal(rows["episode"], np.arange(1, len(rows) + 1)):
        raise InputError(f"{path} is damaged: its episodes are not numbered from 1, in order.")
    return rows
