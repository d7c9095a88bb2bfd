"""checkpoint.safetensors: all that it takes to go on as if the run had never stopped."""

from typing import Any

from steadygrad.errors import InputError
from steadygrad.runs.folder import RunFolder
from steadygrad.storage.files import pack_arrays, read_arrays, write_atomically
from steadygrad.storage.formats import FORMAT
from steadygrad.storage.trees import filled, named_arrays


def save_checkpoint(folder: RunFolder, tree: Any) -> None:
    latest, previous = folder.checkpoint_files
    about = {"format": FORMAT, "run": folder.fingerprint}
    write_atomically(latest, pack_arrays(named_arrays(tree), about), keep_old_as=previous)


def load_checkpoint[Tree](folder: RunFolder, template: Tree) -> Tree | None:
    """The newest checkpoint in the shape of the template, or None if there is none."""
    saved = [file for file in folder.checkpoint_files if file.exists()]
    if not saved:
        return None
    try:
        arrays, about = read_arrays(saved[0])
        if about.get("run") != folder.fingerprint:
            raise InputError(f"{saved[0]} belongs to another run.")
        return filled(template, arrays, about["format"], saved[0])
    except InputError as error:
        fallback = f"continue from {saved[1].name}" if saved[1:] else "start this run again"
        raise InputError(f"{error} Move it away to {fallback}.") from error
