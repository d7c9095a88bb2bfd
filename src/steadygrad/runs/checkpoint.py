"""checkpoint.safetensors: all that it takes to go on as if the run had never stopped."""

from pathlib import Path
from typing import Any, TypeVar

from steadygrad.errors import InputError
from steadygrad.runs.files import pack_arrays, read_arrays, write_atomically
from steadygrad.runs.folder import FORMAT, RunFolder, check_format, fingerprint
from steadygrad.runs.trees import filled, named_arrays

Tree = TypeVar("Tree")


def save_checkpoint(folder: RunFolder, tree: Any) -> None:
    latest, previous = _files(folder)
    about = {"format": FORMAT, "run": fingerprint(folder.settings)}
    write_atomically(latest, pack_arrays(named_arrays(tree), about), keep_old_as=previous)


def load_checkpoint(folder: RunFolder, template: Tree) -> Tree | None:
    """The newest checkpoint in the shape of the template, or None if there is none."""
    saved = [file for file in _files(folder) if file.exists()]
    if not saved:
        return None
    try:
        arrays, about = read_arrays(saved[0])
        check_format(about, saved[0])
        if about.get("run") != fingerprint(folder.settings):
            raise InputError(f"{saved[0]} belongs to another run.")
        return filled(template, arrays, saved[0])
    except InputError as error:
        fallback = f"continue from {saved[1].name}" if saved[1:] else "start this run again"
        raise InputError(f"{error} Move it away to {fallback}.") from error


def _files(folder: RunFolder) -> tuple[Path, Path]:
    return folder.path / "checkpoint.safetensors", folder.path / "checkpoint.previous.safetensors"
