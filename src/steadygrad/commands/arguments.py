"""Checking the arguments that several commands share."""

import functools
import inspect
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from steadygrad.errors import InputError, did_you_mean

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

LARGEST_COUNT = 10**15
LONGEST_DURATION = 10**6  # the system's own waits overflow at about twice this
LARGEST_CONFIG = 2**20
BUDGET = {"steps", "episodes"}
_SUFFIXES = {"k": "e3", "m": "e6"}


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """A count written as 1000000, 1_000_000, 1e6 or 1M."""
    text = str(value).strip().lower()
    try:
        number = float(text[:-1] + _SUFFIXES[text[-1]] if text[-1:] in _SUFFIXES else text)
    except ValueError:
        number = math.nan
    if not (least <= number <= LARGEST_COUNT and number.is_integer()):
        raise InputError(f"{name} must be a whole number from {least} to 1e15, not {value}.")
    return int(number)


def duration(name: str, value: Any, may_be_zero: bool = False) -> float:
    if not isinstance(value, int | float) or not (value > 0 or (may_be_zero and value == 0)):
        least = "of 0 or more" if may_be_zero else "above 0"
        raise InputError(f"{name} must be a number {least}, in seconds, not {value}.")
    return min(value, LONGEST_DURATION)


def output_folder(out: str | Path | None) -> Path | None:
    if out is None:
        return None
    folder = Path(out).expanduser()
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"--out must be a folder, and a file is in the way of {folder}.")
    return folder


def configurable(command: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Take the arguments that the caller left out from the TOML file that `config` names."""
    signature = inspect.signature(command)
    variadic = [name for name, p in signature.parameters.items() if p.kind is p.VAR_POSITIONAL]

    @functools.wraps(command)
    def configured(*args: Any, **kwargs: Any) -> Returned:
        listed = {name: (kwargs.pop(name),) for name in variadic if name in kwargs}
        bound = signature.bind_partial(*args, **kwargs)
        bound.arguments |= listed
        given = {name: value for name, value in bound.arguments.items() if value is not None}
        stored = _read_config(Path(given["config"]), signature) if "config" in given else {}
        if "seeds" in signature.parameters and given.keys() & BUDGET:  # one unit replaces the other
            stored = {name: stored[name] for name in stored.keys() - BUDGET}
        if "env_args" in given and "env_args" in stored:
            given["env_args"] = stored["env_args"] | dict(given["env_args"])
        bound.arguments = stored | given
        bound.apply_defaults()
        for name, parameter in signature.parameters.items():
            if name not in bound.arguments and parameter.default is parameter.empty:
                raise InputError(f"{command.__name__} needs {name.upper()}.")
        return command(*bound.args, **bound.kwargs)

    return configured


def _read_config(path: Path, signature: inspect.Signature) -> dict[str, Any]:
    try:
        if path.expanduser().stat().st_size > LARGEST_CONFIG:
            raise InputError(f"{path} is larger than 1 MB, so it is not a config file.")
        table = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error

    known = {
        n: p for n, p in signature.parameters.items() if n not in ("config", "progress", "callback")
    }
    stored = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        name = "env_args" if name == "env_arg" else name
        if name not in known:
            hint = did_you_mean(name, known) or " A recipe's settings go under [recipe]."
            raise InputError(f"{path} has an unknown key, {key}.{hint}")
        if name in stored:
            raise InputError(f"{path} sets {name} twice.")
        stored[name] = _checked(path, known[name], value)
    return stored


def _checked(path: Path, parameter: inspect.Parameter, value: Any) -> Any:
    """Numbers and recipes are checked where they are used; this covers the other kinds."""
    name = parameter.name
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple(value) if isinstance(value, list) else (value,)
    if isinstance(parameter.default, bool) and not isinstance(value, bool):
        raise InputError(f"In {path}, {name} must be true or false, without quotes.")
    if name == "env_args" and not isinstance(value, dict):
        raise InputError(f"In {path}, env_args must be a table: [env_args], then key = value.")
    if name in ("env", "out", "init", "run", "network") and not isinstance(value, str):
        raise InputError(f"In {path}, {name} must be text in quotes.")
    return value


def with_options_of(
    model: Callable[..., Any], **defaults: Any
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Give a command's `**options` the keyword arguments of another, with their documentation."""

    def decorate(command: Any) -> Any:
        own = inspect.signature(command)
        options = [
            parameter.replace(default=defaults.get(name, parameter.default))
            for name, parameter in inspect.signature(model).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        ]
        *positional, _ = own.parameters.values()
        command.__signature__ = own.replace(parameters=positional + options)
        text = inspect.getdoc(model) or ""
        command.__doc__ = (
            inspect.cleandoc(command.__doc__) + text[text.find(f"\n    {options[0].name}:") :]
        )
        return command

    return decorate
