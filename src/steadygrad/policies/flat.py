"""A module as a plain list of arrays, which JAX passes to compiled code in microseconds."""

from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Flat[Tree]:
    arrays: list[Array]
    structure: Any = field(metadata={"static": True})
    skeleton: Any = field(metadata={"static": True})

    @classmethod
    def from_tree(cls, tree: Tree) -> Flat[Tree]:
        arrays, skeleton = eqx.partition(tree, eqx.is_array)
        return cls(*jax.tree.flatten(arrays), skeleton)

    @property
    def tree(self) -> Tree:
        return eqx.combine(jax.tree.unflatten(self.structure, self.arrays), self.skeleton)
