"""Action masks, in any form that environments give them, as one flat vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from steadygrad.errors import InputError
from steadygrad.spaces.parts import Part, as_numbers

MASK_KEY = "action_mask"


def mask_parts(observations: Sequence[Part], actions: Sequence[Part]) -> tuple[int, ...]:
    """Return the indices of the observation's parts that make up an action mask, if any do."""
    found = {p.path[1:]: i for i, p in enumerate(observations) if p.path[:1] == (MASK_KEY,)}
    choices = [part for part in actions if part.kind == "choice"]
    if found.keys() == {part.path for part in choices}:
        found = {part.path: found[part.path] for part in choices}
    options = sum(sum(part.sizes) for part in choices)
    fits = sum(observations[index].size for index in found.values()) == options
    return tuple(found.values()) if fits else ()


def mask_from(
    observation: Sequence[Any], parts: Sequence[Part], indices: Sequence[int]
) -> Bool[Any, "*batch options"]:
    """Return the mask that those parts of a batch of observations hold, in NumPy or in JAX."""
    first = observation[indices[0]]
    batch = first.shape[: first.ndim - len(parts[indices[0]].shape)]
    pieces = [observation[i].reshape(*batch, parts[i].size) for i in indices]
    xp = np if isinstance(first, np.ndarray) else pieces[0].__array_namespace__()
    return xp.concatenate(pieces, axis=-1) != 0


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
