"""Showing each kind of MuJoCo warning once.

By itself, MuJoCo prints a warning for every instance, and appends it to MUJOCO_LOG.TXT in the
working folder.
"""

import atexit
import hashlib
import logging
import re
import shutil
import sys
import tempfile
import uuid
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# The name of a temporary folder with an empty file for each kind of warning that has been shown.
# It is made at the first warning. Workers take their parent's name, so they share the record.
record_name = f"steadygrad-mujoco-{uuid.uuid4().hex}"

_logger = logging.getLogger("steadygrad")


def capture() -> None:
    """Take over MuJoCo's warnings, now or when it is imported, unless the user has a handler."""
    if _ImportHook not in sys.meta_path:
        sys.meta_path.insert(0, _ImportHook)
    _set_handler(sys.modules.get("mujoco"))


def forget_shown(name: str = record_name) -> None:
    """Let every warning be shown again. A process clears only its own record, not its parent's."""
    shutil.rmtree(Path(tempfile.gettempdir(), name), ignore_errors=True)


atexit.register(forget_shown)


class _ImportHook:
    """Sets the handler as soon as MuJoCo is imported.

    A factory may import it and load a model in one call. Importing it beforehand would slow every
    other task, and would fix its OpenGL back end too early.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "mujoco" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_set_handler(module: ModuleType) -> None:
                execute(module)
                _set_handler(module)

            spec.loader.exec_module = execute_and_set_handler  # type: ignore[method-assign]
        return spec


def _set_handler(mujoco: Any) -> None:
    if hasattr(mujoco, "get_mju_user_warning") and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_show)


def _show(message: str) -> None:
    # Deprecations are for a model's authors, and Gymnasium's own HalfCheetah has one.
    if "is deprecated" in message:
        _logger.info("MuJoCo: %s", message)
    elif _is_first_of_its_kind(message):
        _logger.warning("MuJoCo: %s", message)


def _is_first_of_its_kind(message: str) -> bool:
    kind = re.sub(r"\d+", "", message)  # without times and indices
    folder = Path(tempfile.gettempdir(), record_name)
    with suppress(OSError):  # with a full disk, a repeated warning is better than none
        folder.mkdir(exist_ok=True)
        try:
            (folder / hashlib.sha256(kind.encode()).hexdigest()).touch(exist_ok=False)
        except FileExistsError:
            return False
    return True
