"""Any fixed-size Gymnasium space, nested or not, as a flat tuple of arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Shaped

from steadygrad.errors import InputError
from steadygrad.spaces.masks import flat_mask
from steadygrad.spaces.parts import LARGEST_REAL_BOUND, Part, Path, Role, read_part

Arrays = tuple[Shaped[np.ndarray, "..."], ...]
# How the parts nest: None for a part, or ("dict" | "tuple", ((key, nesting), ...)).
Nesting = tuple[str, tuple[tuple[str | int, "Nesting"], ...]] | None


@dataclass(frozen=True)
class Layout:
    """The parts of a space in a fixed order, and how they nest."""

    parts: tuple[Part, ...]
    nesting: Nesting = None

    @classmethod
    def from_space(cls, space: spaces.Space, role: Role) -> Self:
        parts: list[Part] = []

        def visit(space: spaces.Space, path: Path) -> Nesting:
            if isinstance(space, spaces.Tuple):
                return "tuple", tuple((i, visit(s, (*path, i))) for i, s in enumerate(space))
            if isinstance(space, spaces.Dict):
                if not all(isinstance(key, (str, int)) for key in space):
                    raise InputError(f"The {role} space's keys must be strings or integers.")
                return "dict", tuple((key, visit(s, (*path, key))) for key, s in space.items())
            parts.append(read_part(space, path, role))
            return None

        nesting = visit(space, ())
        if not any(part.size for part in parts):
            raise InputError(f"The {role} space {space} is empty.")
        return cls(tuple(parts), nesting)

    def leaves(self, value: Any) -> tuple[Any, ...]:
        """Return the value's leaves in the order of `parts`, unconverted."""
        return tuple(part.pick(value) for part in self.parts)

    def nest(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `leaves`."""
        return _nest(self.nesting, iter(leaves))

    def split(self, value: Any, batch_ndim: int = 0) -> Arrays:
        """Convert a member of the space, or a batch of them, to new arrays in the host's dtypes."""
        arrays = tuple(
            part.check(part.pick(value), batch_ndim).astype(part.host_dtype) for part in self.parts
        )
        if batch_ndim and len(batches := {array.shape[:batch_ndim] for array in arrays}) > 1:
            raise InputError(f"The parts have different batch shapes: {sorted(batches)}.")
        return arrays

    def join(self, arrays: Sequence[Any]) -> Any:
        """Convert arrays to a member of the space or a batch of them, clipping the boxes."""
        # Indexing by () makes a Discrete value a scalar, which environments use as a key.
        return self.nest(
            [
                part.restore(array)[() if part.kind == "choice" else ...]
                for part, array in zip(self.parts, arrays, strict=True)
            ]
        )

    def join_each(self, arrays: Sequence[Any]) -> list[Any]:
        """Return one member of the space for each row of the arrays."""
        columns = []
        for part, array in zip(self.parts, arrays, strict=True):
            rows = list(part.restore(array))
            columns.append(rows if part.shape or part.kind == "choice" else [*map(np.array, rows)])
        if self.nesting is None:
            return columns[0]
        return [self.nest(row) for row in zip(*columns, strict=True)]

    @cached_property
    def options(self) -> int:
        """The length of an action mask: every option of every choice, in order."""
        return sum(sum(part.sizes) for part in self.parts)

    @cached_property
    def option_starts(self) -> Shaped[np.ndarray, " choices"]:
        """Where each choice's options begin in an action mask."""
        return np.cumsum([0, *(size for part in self.parts for size in part.sizes)])[:-1]

    def read_mask(self, mask: Any, batch_ndim: int = 0) -> Bool[np.ndarray, "*batch options"]:
        """Convert an action mask, flat or nested as in Gymnasium's `sample`, to one vector."""
        if not self.options:
            raise InputError("An action mask needs discrete actions, and this space has none.")
        if batch_ndim:
            return np.stack([self.read_mask(row, batch_ndim - 1) for row in mask])
        flat = flat_mask(self.parts, self.nesting is not None, mask)
        if not self.leaves_a_choice(flat):
            raise InputError("The action mask leaves no legal action.")
        return flat

    def read_action(self, action: Any, mask: Bool[np.ndarray, " options"] | None) -> Arrays:
        """`split` for one action, which must be finite and legal. A number fills a box of one."""
        leaves = [
            np.reshape(leaf, part.shape) if part.size == 1 == np.size(leaf) else leaf
            for part, leaf in zip(self.parts, self.leaves(action), strict=True)
        ]
        arrays = self.split(self.nest(leaves))
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError("It holds NaN or infinity.")
        if mask is not None:
            pairs = zip(self.parts, arrays, strict=True)
            chosen = [array.ravel() - part.low for part, array in pairs if part.kind == "choice"]
            if not mask[self.option_starts + np.concatenate(chosen).astype(int)].all():
                raise InputError(
                    "The mask forbids it. A rule with an argument `mask` is given that."
                )
        return arrays

    def leaves_a_choice(self, mask: Bool[np.ndarray, "*batch options"]) -> bool:
        """Whether every choice has a legal option."""
        return bool(np.logical_or.reduceat(mask, self.option_starts, axis=-1).all())

    def sample(
        self, num_envs: int, mask: Bool[np.ndarray, "envs options"] | None, rng: np.random.Generator
    ) -> Arrays:
        """Return uniformly random legal actions, as `Simulator.step` takes them."""
        scores = rng.uniform(1, 2, (num_envs, self.options)) * (True if mask is None else mask)
        picks = (choice.argmax(-1) for choice in np.split(scores, self.option_starts[1:], axis=-1))
        actions = []
        for part in self.parts:
            low, high = np.array(part.low), np.array(part.high)
            if part.kind == "choice":
                values = low + np.transpose([next(picks) for _ in part.sizes])
            else:
                low = np.where(-low < LARGEST_REAL_BOUND, low, np.minimum(high, 1) - 2)
                high = np.where(high < LARGEST_REAL_BOUND, high, low + 2)
                values = rng.uniform(low, high, (num_envs, part.size))
            actions.append(values.reshape(num_envs, *part.shape).astype(part.stored_dtype))
        return tuple(actions)

    def to_json(self) -> dict[str, Any]:
        """Return data for strict JSON, which has no infinity: a missing bound is None."""
        parts = [asdict(part) for part in self.parts]
        for part in parts:
            for side in ("low", "high"):
                part[side] = [bound if math.isfinite(bound) else None for bound in part[side]]
        return {"parts": parts, "nesting": self.nesting}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        parts = []
        for part in data["parts"]:
            fields = {name: _tuples(value) for name, value in part.items()}
            for side, missing in (("low", -math.inf), ("high", math.inf)):
                fields[side] = tuple(missing if bound is None else bound for bound in part[side])
            parts.append(Part(**fields))
        return cls(tuple(parts), _tuples(data["nesting"]))


def _nest(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    if nesting is None:
        return next(leaves)
    container, children = nesting
    built = {key: _nest(child, leaves) for key, child in children}
    return built if container == "dict" else tuple(built.values())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, (list, tuple)) else value
