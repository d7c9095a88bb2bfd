"""An environment's arguments as JSON: the same values come back, or they are asked for again."""

import math
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from steadygrad.errors import HIDDEN
from steadygrad.user_code.credentials import is_credential, shown_value

LARGEST_ARRAY = 10_000


class Withheld(str):
    """Describes a value that was not stored: a credential, or an object that JSON cannot hold."""


def encode_args(args: Mapping[str, Any]) -> dict[str, Any]:
    """Plain JSON values stay as they are. Any other becomes {"$": its kind, "value": ...}."""

    def encoded(name: str, value: Any) -> Any:
        if is_credential(name, value):
            return _tagged("withheld", HIDDEN)
        try:
            return _encode(value)
        except TypeError:
            return _tagged("withheld", shown_value(value))

    return {name: encoded(name, value) for name, value in args.items()}


def decode_args(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _decode(value) for name, value in stored.items()}


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {"$": kind, "value": value}


def _encode(value: Any) -> Any:
    kind = type(value)  # a subclass, such as an enum or a named tuple, would not come back
    if kind is float and not math.isfinite(value):
        return _tagged("float", str(value))
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return list(map(_encode, value))
    if kind is dict and all(type(key) is str and key != "$" for key in value):
        return {key: _encode(item) for key, item in value.items()}
    if kind is dict:
        return _tagged("dict", [[_encode(key), _encode(item)] for key, item in value.items()])
    if kind in (tuple, set):
        items = list(map(_encode, value))
        return _tagged(kind.__name__, items if kind is tuple else sorted(items, key=repr))
    if isinstance(value, PurePath):
        return _tagged("path", str(value))
    is_numpy = kind is np.ndarray or isinstance(value, np.generic)
    if is_numpy and np.can_cast(value.dtype, float) and 0 < value.size <= LARGEST_ARRAY:
        tag = "array" if kind is np.ndarray else "scalar"
        return _tagged(tag, [value.dtype.name, _encode(value.tolist())])
    raise TypeError


def _decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_decode, stored))
    if not isinstance(stored, dict):
        return stored
    if "$" not in stored:
        return {key: _decode(item) for key, item in stored.items()}
    return _DECODERS[stored["$"]](_decode(stored["value"]))


_DECODERS: dict[str, Any] = {
    "withheld": Withheld,
    "float": float,
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "path": Path,
    "array": lambda value: np.array(value[1], value[0]),
    "scalar": lambda value: np.array(value[1], value[0])[()],
}
