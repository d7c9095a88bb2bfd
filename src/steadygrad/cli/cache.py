"""The command line's own folder of compiled programs, kept within a size."""

from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

import platformdirs

MOST_BYTES = 500 * 10**6


def default_folder() -> Path:
    return platformdirs.user_cache_path("steadygrad") / "jax"


def prune(folder: Path) -> None:
    """Delete the least recently used files that do not fit in MOST_BYTES.

    JAX's own limit lists the folder for every write, and fails on entries written without it.
    """
    stamp = folder.with_suffix(".pruned")
    # The folder may be absent or read-only, or another command may be pruning it.
    with suppress(OSError):
        if stamp.exists() and stamp.stat().st_mtime_ns > folder.stat().st_mtime_ns:
            return  # nothing has been added
        files = [(file, file.lstat()) for file in folder.rglob("*")]
        files.sort(key=lambda entry: max(entry[1].st_atime, entry[1].st_mtime), reverse=True)
        total = 0
        for file, stat in files:
            total += stat.st_size
            if total > MOST_BYTES and S_ISREG(stat.st_mode):
                file.unlink(missing_ok=True)
        stamp.touch()
