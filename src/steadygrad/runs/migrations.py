"""An earlier format's settings, as the present one would have them. Nothing on disk is changed."""

import json
import re
from collections.abc import Mapping
from typing import Any

from steadygrad.runs.env_args import Withheld, decode_args, encode_args
from steadygrad.storage.formats import READING_1, WITHOUT_MEMORY, with_clipping

# JSON turned keys such as 0, 0.5 and True into text, so one that looks so may have been either.
_DOUBTFUL_KEY = re.compile(r'"(-?[\d.]+(e[-+]?\d+)?|true|false|null)": ')


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """`format` stays, since some of what format 1 left out cannot be made up for."""
    if settings["format"] > 1:
        return settings
    recipe = with_clipping(settings["recipe"]) | WITHOUT_MEMORY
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
    recipe = {
        key: value
        for key, value in settings["recipe"].items()
        if key not in ("stagger", *WITHOUT_MEMORY)
    }
    recipe["normalize_observations"] = bool(recipe["normalize_observations"])
    task = {key: value for key, value in settings["task"].items() if key not in READING_1}
    args = json.loads(json.dumps(decode_args(settings["env_args"]), default=str))
    return {**settings, "recipe": recipe, "task": task, "env_args": args}
