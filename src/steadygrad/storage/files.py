"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import zlib
from collections.abc import Generator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from steadygrad.errors import InputError, RunError
from steadygrad.storage.formats import check_format


@contextmanager
def writing(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    with _staged(path, content) as partial:
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace none of the files until all of the new ones are on the disk."""
    with ExitStack() as stack:
        staged = {path: stack.enter_context(_staged(path, contents[path])) for path in contents}
        for path, partial in staged.items():
            partial.replace(path)


@contextmanager
def _staged(path: Path, content: bytes) -> Generator[Path]:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield partial
        finally:
            partial.unlink(missing_ok=True)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run some cells as formulas; a leading apostrophe marks them as text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, (json.dumps(data, indent=1, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def pack_arrays(arrays: Mapping[str, Any], about: Any) -> bytes:
    """Safetensors bytes, with JSON data and a checksum in their header."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    about = about | {"checksum": _checksum(contiguous, about)}
    return safetensors.numpy.save(contiguous, {"steadygrad": json.dumps(about)})


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = (file.metadata() or {}).get("steadygrad")
            if about is None:
                raise InputError(f"{path} was not written by steadygrad.")
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        about = json.loads(about)
    except (OSError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is cut off or damaged: {error}.") from error
    check_format(about, path)
    if about["format"] > 1 and about.pop("checksum", None) != _checksum(arrays, about):
        raise InputError(f"{path} is damaged: it does not match its checksum.")
    return arrays, about


def _checksum(arrays: Mapping[str, np.ndarray], about: Any) -> int:
    checksum = zlib.crc32(json.dumps(about).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
