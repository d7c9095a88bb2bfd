"""Action masks, in any form that environments give them, as one flat vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from steadygrad.errors import InputError
from steadygrad.policies.parts import Part, as_numbers


def flat_mask(parts: Sequence[Part], nested: bool, mask: Any) -> Bool[np.ndarray, " options"]:
    choices = [part for part in parts if part.kind == "choice"]
    if nested and _is_nested(mask):
        return np.concatenate([_part_mask(part, part.pick(mask)) for part in choices])
    if len(choices) == 1:
        return _part_mask(choices[0], mask)
    return _booleans(_flatten(mask), sum(sum(part.sizes) for part in choices))


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (
        isinstance(mask, (tuple, list)) and len(mask) > 0 and not np.isscalar(mask[0])
    )


def _flatten(mask: Any) -> Shaped[np.ndarray, " options"]:
    if isinstance(mask, (tuple, list)) and _is_nested(mask):
        return np.concatenate([_flatten(piece) for piece in mask])
    return as_numbers(mask, "The action mask").ravel()


def _part_mask(part: Part, mask: Any) -> Bool[np.ndarray, " options"]:
    options = sum(part.sizes)
    if mask is None:
        return np.ones(options, bool)
    flat = _flatten(mask)
    if part.dtype == flat.dtype == "int8" and 2 * flat.size == 2 * part.size == options:
        # Gymnasium's form for MultiBinary: 0 and 1 fix a bit, and 2 leaves it free.
        return np.stack([flat != 1, flat != 0], axis=-1).ravel()
    return _booleans(flat, options)


def _booleans(flat: Shaped[np.ndarray, " options"], options: int) -> Bool[np.ndarray, " options"]:
    if flat.size != options:
        raise InputError(
            f"The action mask has {flat.size} entries. It needs {options}, one for each option."
        )
    legal = flat.astype(bool)
    if flat.dtype != bool and np.count_nonzero(flat != legal):
        raise InputError("The action mask must hold only 1 (legal) and 0 (illegal).")
    return legal
