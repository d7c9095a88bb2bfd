"""Checking the arguments that several commands share."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from steadygrad.errors import InputError
from steadygrad.recipes.named import NAMED

LARGEST_COUNT = 10**15
MOST_EPISODES = 10_000_000
LONGEST_DURATION = 10**6  # the system's own waits overflow at about twice this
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


def episode_count(name: str, value: Any, least: int = 1) -> int:
    """A number of episodes to play."""
    if (count := whole_number(name, value, least)) > MOST_EPISODES:
        raise InputError(f"{name} can be at most {MOST_EPISODES:,}.")
    return count


def duration(name: str, value: Any, may_be_zero: bool = False) -> float:
    if not isinstance(value, int | float) or not (value > 0 or (may_be_zero and value == 0)):
        least = "of 0 or more" if may_be_zero else "above 0"
        raise InputError(f"{name} must be a number {least}, in seconds, not {value}.")
    return min(value, LONGEST_DURATION)


def is_text(value: Any) -> bool:
    """Whether a command line or a config file could have given this: it holds no Python object."""
    if isinstance(value, Mapping | list | tuple):
        return all(map(is_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | int | float | None)


def is_fixed_policy(value: Any) -> bool:
    """Whether it is `random`, `file.py:function` or such an object, rather than a recipe."""
    if not isinstance(value, str):
        return callable(value) or hasattr(value, "act")
    location, _, name = value.strip().rpartition(":")
    is_reference = all(map(str.isidentifier, name.split("."))) and "=" not in location
    return value.strip().lower() == "random" or (
        is_reference and location.lower() not in ("", *NAMED)
    )


def output_folder(out: str | Path | None) -> Path | None:
    if out is None:
        return None
    folder = Path(out).expanduser()
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"--out must be a folder, and a file is in the way of {folder}.")
    return folder


def with_options_of[**Parameters, Returned](
    model: Callable[..., Any], without: Collection[str] = (), **defaults: Any
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Give a command's `**options` the keyword arguments of another, with their documentation."""

    def decorate(command: Any) -> Any:
        own = inspect.signature(command)
        options = [
            parameter.replace(default=defaults.get(name, parameter.default))
            for name, parameter in inspect.signature(model).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and name not in without
        ]
        *named, _ = own.parameters.values()
        command.__signature__ = own.replace(parameters=named + options)
        text = inspect.getdoc(model) or ""
        command.__doc__ = (
            inspect.cleandoc(command.__doc__) + text[text.find(f"\n    {options[0].name}:") :]
        )
        return command

    return decorate
