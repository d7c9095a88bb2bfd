"""The CSV logs. They only grow, except that a run that resumes cuts them back to its checkpoint."""

import csv
import io
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float64, Shaped

from steadygrad.errors import InputError
from steadygrad.storage.files import spreadsheet_text, write_atomically, writing

_EPISODE_ROW = np.dtype([("step", int), ("episode", int), ("return", float), ("length", int)])
_FORMATS = {"i8": "%d", "f8": "%.10g", "f4": "%.6g"}


class Log:
    """A file is made by the first `append`, and gains a column whenever a new one comes."""

    def __init__(self, path: Path, counter: str, count: int, least_size: int = 0) -> None:
        """Open the log with only the rows whose `counter` is at most `count`."""
        if least_size and (not path.exists() or path.stat().st_size < least_size):
            raise InputError(f"{path} is shorter than when the checkpoint was saved.")
        self.path, self.size, self._names = path, 0, list[str]()
        self.last = 0  # the counter of the last row that was kept
        self._file: io.FileIO | None = None
        if path.exists():
            if count or least_size:
                self._measure(counter, count)
            self._open().truncate(self.size)

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add rows. NaN, or a column that they lack, leaves a cell empty."""
        columns = {spreadsheet_text(name): column for name, column in columns.items()}
        if new := [name for name in columns if name not in self._names]:
            self._widen(new)
        cells = (_FORMATS[columns[n].dtype.str[1:]] if n in columns else "" for n in self._names)
        line = ",".join(cells) + "\n"
        rows = zip(*(columns[n].tolist() for n in self._names if n in columns), strict=True)
        self._write("".join(line % row for row in rows).replace("nan", "").encode())

    def sync(self) -> None:
        if self._file:
            with writing(self.path):
                os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _measure(self, counter: str, count: int) -> None:
        with self.path.open("rb") as file:
            if not (header := file.readline()).endswith(b"\n"):
                return
            self._names, self.size = (
                next(csv.reader([header.decode(errors="replace")])),
                len(header),
            )
            try:
                place = self._names.index(counter)
                for line in file:
                    if not line.endswith(b"\n") or (value := int(line.split(b",")[place])) > count:
                        break
                    self.size, self.last = self.size + len(line), value
            except ValueError, IndexError:
                raise InputError(f"{self.path} is damaged: a row has no {counter}.") from None

    def _widen(self, new: list[str]) -> None:
        self._names += new
        csv.writer(text := io.StringIO(), lineterminator="\n").writerow(self._names)
        header = text.getvalue().encode()
        if not self.size:
            return self._write(header)
        rows = self.path.read_bytes().partition(b"\n")[2].replace(b"\n", b"," * len(new) + b"\n")
        self.close()
        write_atomically(self.path, header + rows)
        self.size = len(header) + len(rows)

    def _open(self) -> io.FileIO:
        with writing(self.path):
            self._file = self._file or self.path.open("ab", buffering=0)
        return self._file

    def _write(self, text: bytes) -> None:
        content, file = memoryview(text), self._open()
        with writing(self.path):
            while content:
                written = file.write(content)
                content, self.size = content[written:], self.size + written


def read_columns(path: Path, names: Collection[str]) -> dict[str, Float64[np.ndarray, " rows"]]:
    """Those of the columns that a log has, with NaN for an empty cell."""
    header, _, body = (path.read_bytes() if path.exists() else b"").partition(b"\n")
    stored = next(csv.reader([header.decode(errors="replace")]), [])
    wanted = [name for name in stored if name in names]
    if not (body := body[: body.rfind(b"\n") + 1]) or not wanted:
        return {name: np.zeros(0) for name in wanted}
    filled, places = re.sub(rb",(?=[,\r\n])", b",nan", body), [*map(stored.index, wanted)]
    try:
        rows = np.loadtxt(io.BytesIO(filled), delimiter=",", usecols=places, ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return dict(zip(wanted, rows.T, strict=True))


def read_episodes(path: Path) -> Shaped[np.ndarray, " rows"]:
    """Rows of step, episode, return and length. A last line that a crash cut short is left out."""
    content = path.read_bytes() if path.exists() else b""
    body = content[content.find(b"\n") + 1 : content.rfind(b"\n") + 1]
    if not body:
        return np.zeros(0, _EPISODE_ROW)
    try:
        rows = np.loadtxt(io.BytesIO(body), _EPISODE_ROW, delimiter=",", usecols=range(4), ndmin=1)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not np.array_equal(rows["episode"], np.arange(1, len(rows) + 1)):
        raise InputError(f"{path} is damaged: its episodes are not numbered from 1, in order.")
    return rows
