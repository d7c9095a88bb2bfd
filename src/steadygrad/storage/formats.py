"""The format's number, and what an earlier format's arrays are in the present one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from steadygrad.errors import InputError

FORMAT = 2

# How format 1 read the spaces.
READING_1 = {"largest_bound": 1e18, "pads_images": False, "finds_masks": False}
WITHOUT_MEMORY = {"memory": None, "frame_stack": 1}
_RENAMED_SINCE_1 = {
    r"^(actor\.network|critic)\.eyes\b": r"\1.encoders",
    r"^ledger\b": "tracker",
    r"^state\.constants\.keys$": "state.keys",
    r"^state\.estimator\.twins\b": "state.estimator.q",
}


def check_format(data: Any, path: Path) -> None:
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise InputError(f"{path} was not written by steadygrad.")
    if data["format"] > FORMAT:
        raise InputError(f"{path} has format {data['format']}. Upgrade steadygrad to open it.")


def migrate_architecture(about: dict[str, Any]) -> dict[str, Any]:
    if about["format"] > 1:
        return about
    return (
        with_clipping(about)
        | WITHOUT_MEMORY
        | {"memory_size": 64, "task": about["task"] | READING_1}
    )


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


def with_clipping(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"normalize_observations": settings["normalize_observations"] and "clipped"}
