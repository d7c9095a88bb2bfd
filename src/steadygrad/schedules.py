"""The nodes of an Algorithm's pytree that stand for something else until an update begins."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int

Scalar = Float[Array, ""] | float


class Linear(eqx.Module):
    """A number that moves from `start` to `end` as the budget is spent."""

    start: Scalar
    end: Scalar


class OptaxSchedule(eqx.Module):
    """An Optax schedule of the number of updates. A learning rate counts optimiser steps."""

    function: Callable[[Any], Scalar] = eqx.field(static=True)


@jax.tree_util.register_static
class Static:
    """Holds any object, hashable or not, as a pytree with no leaves."""

    def __init__(self, held: Any) -> None:
        self.held = held
        # Ours are frozen. The user's may change, so each wrapping of one is traced anew.
        self._key = held if is_built_in(held) and held.__hash__ else object()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "held"), name)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


def is_built_in(part: Any) -> bool:
    return type(part).__module__.startswith("steadygrad.")


def as_static(part: Any) -> Any:
    return part if part is None or isinstance(part, Static) else Static(part)


def as_pytree(part: Any) -> Any:
    """The part itself if all of its leaves are floats, or else a `Static` that holds it."""
    return part if all(map(eqx.is_inexact_array_like, jax.tree.leaves(part))) else Static(part)


def as_schedule(value: Any) -> Any:
    """From a number, a (start, end) pair or an Optax schedule. All numbers compile alike."""
    if value is None or isinstance(value, Linear | OptaxSchedule):
        return value
    if callable(value):
        return OptaxSchedule(value)
    start, end = value if isinstance(value, tuple | list) else (value, value)
    return Linear(1.0 * start, 1.0 * end)


def evaluate(tree: Any, progress: Scalar, updates: Int[Array, ""] | int) -> Any:
    """Replace each schedule by its value now, and each `Static` by what it holds."""

    def value(path: Any, node: Any) -> Any:
        if isinstance(node, Linear):
            return node.start + progress * (node.end - node.start)
        if isinstance(node, OptaxSchedule) and getattr(path[-1], "name", None) != "lr":
            return node.function(updates)
        return node.held if isinstance(node, Static) else node

    return jax.tree.map_with_path(
        value, tree, is_leaf=lambda node: isinstance(node, Linear | OptaxSchedule | Static)
    )
