"""Numbers from an environment's `info`: finding them in a step, and adding them up by episode."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float64, Int

from steadygrad.errors import InputError

REDUCTIONS = "sum", "mean", "last"
MOST_KEYS = 100
_OWN_COLUMNS = "step", "episode", "episodes", "return", "length"


class InfoKey(NamedTuple):
    """A key, with dots between those of nested dicts, and what an episode makes of its values."""

    key: str
    reduction: str
    column: str


# Steps carry the asked keys and then this one, which is read only where an episode ends.
SUCCESS = InfoKey("is_success", "last", "is_success")

InfoKeys = tuple[InfoKey, ...]
InfoColumns = dict[str, Float64[np.ndarray, " episodes"]]
# Of each key's values in each episode: their sum, their count and the last.
Totals = Float64[np.ndarray, "episodes 3 keys"]


def parse_info(asked: str | Sequence[str] | None) -> InfoKeys:
    """From KEY or KEY:REDUCTION, in a list or with commas between them."""
    items = [asked] if isinstance(asked, str) else asked or []
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise InputError(f"info takes KEY or KEY:sum|mean|last, or a list of them, not {asked!r}.")
    pairs = dict.fromkeys(_pair(text) for item in items for text in item.split(","))
    pairs.pop(SUCCESS[:2], None)
    if len(pairs) > MOST_KEYS:
        raise InputError(f"That is {len(pairs)} info keys; the limit is {MOST_KEYS}.")
    keys = [SUCCESS.key, *(key for key, _ in pairs)]

    def column(key: str, reduction: str) -> str:
        if keys.count(key) > 1:
            return f"{key}_{reduction}"
        return f"info_{key}" if key in _OWN_COLUMNS else key

    return tuple(InfoKey(*pair, column(*pair)) for pair in pairs)


def _pair(text: str) -> tuple[str, str]:
    key, colon, reduction = (piece.strip() for piece in text.rpartition(":"))
    if not colon:
        key, reduction = reduction, "last" if reduction == SUCCESS.key else "sum"
    if not key or not key.isprintable() or reduction.lower() not in REDUCTIONS:
        raise InputError(f"--info takes KEY, KEY:sum, KEY:mean or KEY:last, not {text!r}.")
    return key, reduction.lower()


def info_title(column: str) -> str:
    return "success" if column == SUCCESS.column else column


def entries(info: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value that is not a dict, under its dotted key."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            yield from entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def number_in(info: Any, key: str) -> float:
    """Return one environment's value, or NaN if this step has none."""
    info, name = _holder(info, key)
    return math.nan if info.get(name) is None else _numbers(info[name], key, 1).item()


def numbers_in(info: Any, key: str, num_envs: int) -> Float64[np.ndarray, " envs"]:
    """`number_in` for a vector environment, which marks under `_KEY` where a value is given."""
    info, name = _holder(info, key)
    if info.get(name) is None:
        return np.full(num_envs, np.nan)
    return np.where(info.get(f"_{name}", True), _numbers(info[name], key, num_envs), np.nan)


def _holder(info: Any, key: str) -> tuple[Mapping[str, Any], str]:
    """Return the innermost dict on the way to a dotted key, and the key's name there."""
    if type(info) is not dict and not isinstance(info, Mapping):
        return {}, key
    outer, dot, inner = key.partition(".")
    return _holder(info.get(outer), inner) if dot and key not in info else (info, key)


def _numbers(value: Any, key: str, count: int) -> Float64[np.ndarray, " count"]:
    try:
        return np.asarray(value, np.float64).reshape(count)
    except TypeError, ValueError:
        if key == SUCCESS.key:  # nobody asked for it, so it must not stop a run
            return np.full(count, np.nan)
        raise InputError(f"info[{key!r}] must be one number, but is {value!r:.80}.") from None


def add_steps(
    totals: Totals, episode: Int[np.ndarray, "*steps"], values: Float[np.ndarray, "*steps keys"]
) -> None:
    """Add steps, in order of time, to the totals of their episodes. NaN is no value."""
    for index in range(values.shape[-1]):
        given = ~np.isnan(values[..., index])
        own, numbers = episode[given], values[..., index][given].astype(np.float64)
        np.add.at(totals[:, 0, index], own, numbers)
        totals[:, 1, index] += np.bincount(own, minlength=len(totals))
        totals[own, 2, index] = numbers


def episode_columns(totals: Totals, keys: InfoKeys) -> InfoColumns:
    """Each episode's numbers. Success has a column only if some episode reported it."""
    columns = {}
    for index, key in enumerate((*keys, SUCCESS)):
        total, count, last = totals[..., index].T
        known = np.where(count > 0, 1, np.nan)
        mean = known * total / np.maximum(count, 1)
        if key is not SUCCESS or count.any():
            columns[key.column] = {"sum": total, "mean": mean, "last": known * last}[key.reduction]
    return columns


def info_means(columns: InfoColumns) -> dict[str, float]:
    """The mean over the episodes with a value. One that reports no success counts as a failure."""
    means = {}
    for name, values in columns.items():
        given = np.nan_to_num(values) if name == SUCCESS.column else values[~np.isnan(values)]
        if given.size and np.isfinite(given).all():
            means[name] = float(given.mean())
    return means
