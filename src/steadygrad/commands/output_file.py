"""The one file that a command writes where the user says."""

import os
from collections.abc import Collection
from pathlib import Path

from steadygrad.errors import InputError


def output_file(out: str | Path | None, suffixes: Collection[str]) -> Path:
    """The path, once it is known that it can be written. Nothing is created yet."""
    kinds = " or ".join(f"FILE{suffix}" for suffix in suffixes)
    if out is None:
        raise InputError(f"Say where to write: --out {kinds}.")
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must be {kinds}, not {out}.")
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder.")
        parent = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a folder that you can write in.")
    return path
