"""Pytrees as named arrays."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from steadygrad.errors import InputError
from steadygrad.randomness import is_key
from steadygrad.storage.formats import migrate_arrays


def named_arrays(tree: Any) -> dict[str, Any]:
    """Each array under its path, such as `actor.network.hidden.0.weight`."""
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {_name(path): leaf for path, leaf in leaves if _is_array(leaf)}
    return {name: jax.random.key_data(x) if is_key(x) else x for name, x in arrays.items()}


def filled[Tree](template: Tree, arrays: dict[str, np.ndarray], version: int, source: Path) -> Tree:
    """The template with each of its arrays replaced by the stored one of the same name."""
    fresh = named_arrays(template)
    arrays = migrate_arrays(arrays, version, fresh)
    expected = {name: (x.shape, x.dtype) for name, x in fresh.items()}
    found = {name: (x.shape, x.dtype) for name, x in arrays.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            stored, needed = (side.get(name, ["absent"])[0] for side in (found, expected))
            raise InputError(f"{source} does not fit: its {name} is {stored}, not {needed}.")

    def stored_leaf(path: Any, leaf: Any) -> Any:
        if is_key(leaf):
            bits = jax.device_put(arrays[_name(path)])
            return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf))
        return arrays[_name(path)] if _is_array(leaf) else leaf

    return jax.tree.map_with_path(stored_leaf, template)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)
