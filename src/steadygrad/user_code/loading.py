"""Objects that the user names as `file.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from steadygrad.errors import InputError, did_you_mean

_NOT_USERS = (
    f"{Path(inspect.__file__).parent}{os.sep}",
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen",
)
# Seeds run in threads, and none may see a file that another has only half executed.
_loading = threading.RLock()
# On a cluster's node: where the copy of each of the user's files is.
shipped_paths: dict[str, str] = {}


def load_object(reference: str) -> Any:
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise InputError(f"Expected file.py:name or module:name, but got {reference!r}.")
    module = load_module(location)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{location} has no {name}.{did_you_mean(name, vars(module))}") from None


def load_module(location: str) -> ModuleType:
    """Import a `.py` file or a module, once in each process."""
    location = shipped_paths.get(location, location)
    is_file = location.endswith(".py")
    if is_file and not Path(location).expanduser().is_file():
        raise InputError(f"There is no file {location}.")
    try:
        with _loading:
            if is_file:
                return _load_file(Path(location).expanduser().resolve())
            make_importable(Path.cwd())
            return importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not import {location}: {summarize(error)}") from error


def summarize(error: BaseException) -> str:
    """An exception, with the last place in the user's own code that it passed."""
    return f"{type(error).__name__}: {error}{_place(error)}"


def headline(error: BaseException) -> str:
    """`summarize` with only the message's first line, for JAX's, which run to paragraphs."""
    return f"{type(error).__name__}: {error}".splitlines()[0] + _place(error)


def cannot_compile(what: object, error: BaseException) -> InputError:
    return InputError(f"{what} cannot be compiled: {headline(error)}")


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users(frame.filename)]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""


def source_digest(*objects: Any) -> str | None:
    """A hash of the files that define these modules, classes, functions or instances."""
    files = [file_of(module_of(x)) for x in objects]
    sources = [file.read_bytes() for file in dict.fromkeys(files) if file.is_file()]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16] if sources else None


def module_of(thing: Any) -> ModuleType | None:
    return inspect.getmodule(thing if hasattr(thing, "__name__") else type(thing))


def file_of(module: ModuleType | None) -> Path:
    # A lazy module would do work, or warn, if asked for an attribute.
    return Path(str(inspect.getattr_static(module, "__file__", None) or ""))


def is_users(filename: str) -> bool:
    """Whether a file is neither Python's, steadygrad's, nor an installed package's."""
    is_package = "site-packages" in filename or "dist-packages" in filename
    return not (is_package or filename.startswith(_NOT_USERS))


def make_importable(folder: Path) -> None:
    # At the end of the path, so that a user's `queue.py` cannot shadow what others import.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _load_file(path: Path) -> ModuleType:
    def is_this_file(filename: str | None) -> bool:
        return filename is not None and Path(filename).resolve() == path

    if is_this_file(getattr(sys.modules["__main__"], "__file__", None)):
        return sys.modules["__main__"]
    make_importable(path.parent)
    if path.stem.isidentifier() and path.stem != "__main__":
        found = importlib.util.find_spec(path.stem)
        if found and is_this_file(found.origin):
            return importlib.import_module(path.stem)  # the module that its siblings see too

    # The file's name is taken, or is not a module name.
    name = "user_file_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # no other process knows this name
    return sys.modules[name]
