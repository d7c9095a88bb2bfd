"""Pytrees as named arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from steadygrad.errors import InputError

Tree = TypeVar("Tree")


def named_arrays(tree: Any) -> dict[str, Any]:
    """Each array under its path, such as `actor.network.hidden.0.weight`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {_name(path): leaf for path, leaf in leaves if _is_array(leaf)}


def filled(template: Tree, arrays: Mapping[str, np.ndarray], source: Path) -> Tree:
    """The template with each of its arrays replaced by the stored one of the same name."""
    expected = {name: (x.shape, x.dtype) for name, x in named_arrays(template).items()}
    found = {name: (x.shape, x.dtype) for name, x in arrays.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            stored, needed = (side.get(name, ["absent"])[0] for side in (found, expected))
            raise InputError(f"{source} does not fit: its {name} is {stored}, not {needed}.")
    return jax.tree.map_with_path(
        lambda path, leaf: arrays[_name(path)] if _is_array(leaf) else leaf, template
    )


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)
