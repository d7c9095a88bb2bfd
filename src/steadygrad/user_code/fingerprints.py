"""Hashes of the user's code and data, to notice when they change between two commands.

They follow functions into their closures and globals, classes into their attributes, and text
into the files that it names. A change can escape them, so equal hashes prove nothing.
"""

import hashlib
import inspect
import os
import random
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from steadygrad.user_code.credentials import credentials_in
from steadygrad.user_code.loading import file_of, is_users

MOST_VALUES, DEEPEST = 100_000, 24  # of one variable
LARGEST_FILE_READ = 2**28  # a larger one is known by its size and time


def fingerprints(roots: Mapping[str, Any]) -> dict[str, str]:
    """A hash for each root, and for each of the user's variables that the roots lead to."""
    walk = _Walk()
    for name, value in roots.items():
        walk.add_variable(name, value)
    return {name: walk.hash_variable(name, value) for name, value in walk.variables}


def names_a_file(value: Any) -> bool:
    # Unlike Path's, this test does not raise for text that no path could be.
    return isinstance(value, str | PurePath) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111


class _Walk:
    def __init__(self) -> None:
        self.variables: list[tuple[str, Any]] = []  # it grows as they are hashed
        self._names: set[str] = set()
        self._entered: dict[int, Any] = {}  # the user's functions, classes and modules

    def add_variable(self, name: str, value: Any) -> None:
        if name not in self._names:
            self._names.add(name)
            self.variables.append((name, value))

    def hash_variable(self, name: str, value: Any) -> str:
        """Credentials are left out, since they may be renewed and a hash could give one away."""
        self._values, self._credentials = 0, set(credentials_in(name.rpartition(".")[2], value))
        return _hash(self.describe(value, DEEPEST).encode(errors="replace"))

    def describe(self, value: Any, depth: int) -> str:
        self._values += 1
        if isinstance(value, str | bytes | int) and value in self._credentials:
            return ""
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
        if isinstance(value, set | frozenset | Mapping):
            parts.sort()  # a set's order differs between processes, as does a dict's made from one
        return _hash(f"{type(value).__name__}{parts}".encode(errors="replace"))

    def _parts(self, value: Any) -> Iterable[Any]:
        """What the value is made of. Names are given as bytes, so none is taken for a file's."""
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            return ()  # without a seed, its state differs in every process
        if isinstance(value, Mapping):
            self._credentials.update(credentials_in("", value))
            return [(k.encode() if type(k) is str else k, item) for k, item in value.items()]
        if isinstance(value, list | tuple | set | frozenset):
            return value
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, " ".join(value.co_names).encode()
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        # Another library's array or table is known by its values, whatever its layout in memory.
        is_array = hasattr(type(value), "__array__") and not _is_users(type(value))
        if is_array and not (array := np.asarray(value)).dtype.hasobject:
            return array.shape, array.dtype.name, array.tobytes(), getattr(value, "axes", None)
        for wrapper in ("__wrapped__", "fget"):  # jax.jit, staticmethod, property and the like
            if inspect.getattr_static(value, wrapper, None):
                return [getattr(value, wrapper)]
        if isinstance(pickled := value.__reduce_ex__(4), str):  # such as a built-in function
            return [pickled.encode()]
        return [list(part) if isinstance(part, Iterator) else part for part in pickled]

    def _function(self, function: FunctionType) -> Iterable[Any]:
        code, closure = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has not been assigned yet
                closure[name] = cell.cell_contents
        if not is_users(code.co_filename):  # a library's closure holds settings, such as a rate
            return function.__qualname__.encode(), closure
        if self._enter(function):
            for name, value in closure.items():
                self.add_variable(f"{function.__qualname__}.{name}", value)
            for name in _names_in(code):
                if name in function.__globals__:
                    self.add_variable(f"{function.__module__}.{name}", function.__globals__[name])
                elif _is_users(sys.modules.get(name)):  # imported inside the function
                    self.add_variable(name, sys.modules[name])
        return code, function.__defaults__, function.__kwdefaults__

    def _namespace(self, owner: type | ModuleType) -> Iterable[Any]:
        own = _is_users(owner)
        if own and self._enter(owner):
            for name, value in list(vars(owner).items()):
                if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_")):
                    self.add_variable(f"{owner.__name__}.{name}", value)
        return owner.__name__.encode(), getattr(owner, "__bases__", ()) if own else ()

    def _enter(self, value: Any) -> bool:
        first = id(value) not in self._entered
        self._entered[id(value)] = value
        return first


def _is_users(owner: type | ModuleType | None) -> bool:
    if owner is None:
        return False
    if isinstance(owner, type):
        codes = [f.__code__ for f in vars(owner).values() if isinstance(f, FunctionType)]
        return _is_users(sys.modules.get(owner.__module__)) or any(
            is_users(code.co_filename) and code.co_filename != "<string>" for code in codes
        )
    file = file_of(owner)
    return owner.__name__ == "__main__" or (bool(file.name) and is_users(str(file)))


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
