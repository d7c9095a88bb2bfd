"""What an earlier format stored, as the present one would have. Nothing on disk is changed."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from steadygrad.errors import InputError
from steadygrad.runs.env_args import Withheld, decode_args, encode_args

FORMAT = 2

# How format 1 read the spaces.
READING_1 = {"largest_bound": 1e18, "pads_images": False, "finds_masks": False}
_RENAMED_SINCE_1 = {
    r"^(actor\.network|critic)\.eyes\b": r"\1.encoders",
    r"^ledger\b": "tracker",
    r"^state\.constants\.keys$": "state.keys",
    r"^state\.estimator\.twins\b": "state.estimator.q",
}
# JSON turned keys such as 0, 0.5 and True into text, so one that looks so may have been either.
_DOUBTFUL_KEY = re.compile(r'"(-?[\d.]+(e[-+]?\d+)?|true|false|null)": ')


def check_format(data: Any, path: Path) -> None:
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise InputError(f"{path} was not written by steadygrad.")
    if data["format"] > FORMAT:
        raise InputError(f"{path} has format {data['format']}. Upgrade steadygrad to open it.")


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """`format` stays, since some of what format 1 left out cannot be made up for."""
    if settings["format"] > 1:
        return settings
    recipe = _with_clipping(settings["recipe"])
    recipe |= {"stagger": None} if "envs" in recipe else {}
    return settings | {
        "recipe": recipe,
        "task": settings["task"] | READING_1,
        "asked": None,
        "inputs": None,
        "env_args_1": settings["env_args"],
        "env_args": encode_args(settings["env_args"]),
    }


def stored_args(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The environment's arguments, with `Withheld` for each that must be given again."""
    if settings["format"] > 1:
        return decode_args(settings["env_args"])
    return {
        name: Withheld(value) if _DOUBTFUL_KEY.search(json.dumps(value)) else value
        for name, value in settings["env_args_1"].items()
    }


def same_args(settings: Mapping[str, Any], encoded: Mapping[str, Any]) -> bool:
    """Whether a run could have stored its arguments from these."""
    if settings["format"] > 1:
        return settings["env_args"] == encoded
    stored, asked = settings["env_args_1"], decode_args(encoded)

    def agrees(name: str) -> bool:
        try:
            as_stored = json.loads(json.dumps(asked[name]), parse_constant=str)
        except TypeError:  # format 1 kept only a description
            return True
        return isinstance(asked[name], Withheld) or as_stored == stored[name]

    return stored.keys() == asked.keys() and all(map(agrees, stored))


def identity_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `migrate_settings`, to find what format 1 named by a hash."""
    recipe = {key: value for key, value in settings["recipe"].items() if key != "stagger"}
    recipe["normalize_observations"] = bool(recipe["normalize_observations"])
    task = {key: value for key, value in settings["task"].items() if key not in READING_1}
    args = json.loads(json.dumps(decode_args(settings["env_args"]), default=str))
    return {**settings, "recipe": recipe, "task": task, "env_args": args}


def migrate_architecture(about: dict[str, Any]) -> dict[str, Any]:
    if about["format"] > 1:
        return about
    return _with_clipping(about) | {"task": about["task"] | READING_1}


def migrate_arrays(
    arrays: dict[str, np.ndarray], version: int, fresh: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """`fresh` has the arrays of a run that has just begun, by name."""
    if version > 1:
        return arrays
    for old, new in _RENAMED_SINCE_1.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    arrays = {name: x for name, x in arrays.items() if not name.startswith("state.constants.")}
    for name in fresh.keys() - arrays.keys():
        if (variance := name.removesuffix("deviation") + "variance") in arrays:
            arrays[name] = np.sqrt(arrays.pop(variance))
        elif name.startswith(("state.position.cutoff", "state.running.")):
            arrays[name] = np.asarray(fresh[name])
    return arrays


def _with_clipping(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"normalize_observations": settings["normalize_observations"] and "clipped"}
