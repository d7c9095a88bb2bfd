"""Hashes of the user's code and data, to notice when they change between two commands.

They follow functions into their closures and globals, classes into their attributes, and text
into the files that it names. A change can escape them, so equal hashes prove nothing.
"""

import hashlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from steadygrad.user_code.credentials import is_credential
from steadygrad.user_code.loading import file_of, is_users

MOST_VALUES, DEEPEST = 100_000, 24
LARGEST_FILE_READ = 2**28  # a larger one is known by its size and time


def fingerprints(roots: Mapping[str, Any]) -> dict[str, str]:
    """A hash for each root, and for each of the user's variables that the roots lead to."""
    walk = _Walk()
    for name, value in roots.items():
        walk.variable(name, value)
    while walk.waiting:
        name, value = walk.waiting.pop(0)
        walk.hashes[name] = _hash(walk.describe(value, DEEPEST).encode(errors="replace"))
    return walk.hashes


def names_a_file(value: Any) -> bool:
    # Unlike Path's, this test does not raise for text that no path could be.
    return isinstance(value, str | PurePath) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111


class _Walk:
    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self.waiting: list[tuple[str, Any]] = []
        self._names: set[str] = set()
        self._entered: dict[int, Any] = {}  # the user's functions, classes and modules
        self._values = 0

    def variable(self, name: str, value: Any) -> None:
        if name not in self._names and not is_credential(name.rpartition(".")[2], value):
            self._names.add(name)
            self.waiting.append((name, value))

    def describe(self, value: Any, depth: int) -> str:
        self._values += 1
        if isinstance(value, str | PurePath):
            return f"{value!r}{_file_hash(value)}"
        if isinstance(value, int | float | complex | None):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return _hash(value)
        if not depth or self._values > MOST_VALUES:
            return ""
        try:
            with warnings.catch_warnings(action="ignore"):
                parts = [self.describe(part, depth - 1) for part in self._parts(value)]
        except Exception:  # such as a lock or a socket
            parts = []
        parts = sorted(parts) if isinstance(value, set | frozenset) else parts
        return _hash(f"{type(value).__name__}{parts}".encode(errors="replace"))

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Mapping):
            return [item for item in value.items() if not is_credential(*item)]
        if isinstance(value, list | tuple | set | frozenset):
            return value
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
            return array.shape, array.dtype.name, array.tobytes()
        for wrapper in ("__wrapped__", "fget"):  # jax.jit, staticmethod, property and the like
            if hasattr(value, wrapper):
                return [getattr(value, wrapper)]
        pickled = value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in pickled]

    def _function(self, function: FunctionType) -> Iterable[Any]:
        code, closure = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has not been assigned yet
                closure[name] = cell.cell_contents
        if not is_users(code.co_filename):  # a library's closure holds settings, such as a rate
            return function.__qualname__, closure
        if self._enter(function):
            for name, value in closure.items():
                self.variable(f"{function.__qualname__}.{name}", value)
            for name in _names_in(code):
                if name in function.__globals__:
                    self.variable(f"{function.__module__}.{name}", function.__globals__[name])
                elif _is_users(sys.modules.get(name)):  # imported inside the function
                    self.variable(name, sys.modules[name])
        return code, function.__defaults__, function.__kwdefaults__

    def _namespace(self, owner: type | ModuleType) -> Iterable[Any]:
        members = vars(owner)
        if isinstance(owner, ModuleType):
            own = _is_users(owner)
        else:
            codes = [f.__code__ for f in members.values() if isinstance(f, FunctionType)]
            own = _is_users(sys.modules.get(owner.__module__)) or any(
                is_users(code.co_filename) and code.co_filename != "<string>" for code in codes
            )
        if own and self._enter(owner):
            for name, value in list(members.items()):
                if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_")):
                    self.variable(f"{owner.__name__}.{name}", value)
        return owner.__name__, getattr(owner, "__bases__", ()) if own else ()

    def _enter(self, value: Any) -> bool:
        first = id(value) not in self._entered
        self._entered[id(value)] = value
        return first


def _is_users(module: ModuleType | None) -> bool:
    if module is None:
        return False
    file = file_of(module)
    return module.__name__ == "__main__" or (bool(file.name) and is_users(str(file)))


def _names_in(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for child in inner for name in _names_in(child))]


def _file_hash(text: str | PurePath) -> str:
    if not (names_a_file(text) and (path := Path(text).expanduser()).is_file()):
        return ""
    try:
        if (status := path.stat()).st_size > LARGEST_FILE_READ:
            return f"{status.st_size} {status.st_mtime_ns}"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _hash(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
