"""Any fixed-size Gymnasium space, nested or not, as a flat tuple of arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float64, Shaped

from steadygrad.errors import InputError

Role = Literal["observation", "action"]
Path = tuple[str | int, ...]
Arrays = tuple[Shaped[np.ndarray, "..."], ...]
# How the parts nest: None for a part, or ("dict" | "tuple", ((key, nesting), ...)).
Nesting = tuple[str, tuple[tuple[str | int, "Nesting"], ...]] | None

FLOAT32_MAX = float(np.finfo(np.float32).max)
# A bound this far out is a stand-in for infinity, and rescaling to it would be absurd.
LARGEST_REAL_BOUND = 1e18
MAX_SIZE = 2**23  # elements or options in one part; a larger space is a mistake
MIN_IMAGE_SIDE = 8
MAX_BOX_OPTIONS = 1024  # an integer action with a wider range is a rounded continuous one
_STORED_DTYPES = {"box": "float32", "image": "uint8", "choice": "int32"}


@dataclass(frozen=True)
class Part:
    """One array of a space. Each element of a choice is an integer from `low` to `high`."""

    path: Path
    kind: Literal["box", "image", "choice"]
    shape: tuple[int, ...]
    dtype: str
    # One bound for each element, and none for images. They are too long to hash on every call.
    low: tuple[float, ...] = field(default=(), hash=False, repr=False)
    high: tuple[float, ...] = field(default=(), hash=False, repr=False)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return _path_name(self.path)

    @cached_property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(_STORED_DTYPES[self.kind])

    @property
    def channels_first(self) -> bool:
        """Whether an image's last three axes are CxHxW. A fourth axis in front is a stack."""
        return _channels_first(self.shape)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of options of each element of a choice."""
        if self.kind != "choice":
            return ()
        return tuple(int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True))

    @cached_property
    def bounds(self) -> tuple[Float64[np.ndarray, "..."], Float64[np.ndarray, "..."]]:
        """The least and greatest values that both the space and its dtype allow."""
        if self.kind == "image":
            return np.array(0.0), np.array(255.0)
        least, greatest = _dtype_range(np.dtype(self.dtype))
        low, high = np.clip([self.low, self.high], least, greatest).reshape(2, *self.shape)
        return low, high

    def pick(self, value: Any) -> Any:
        """This part's leaf of a nested value."""
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError) as error:
            raise InputError(f"{self.name} is missing from the {type(value).__name__}.") from error
        return value

    def check(self, leaf: Any, batch_ndim: int = 0) -> Shaped[np.ndarray, "..."]:
        """The leaf as an array, not copied, once it is known to be readable as this part."""
        array = _numbers(leaf, self.name)
        if array.shape[batch_ndim:] != self.shape or array.ndim < batch_ndim:
            after = f" after {batch_ndim} batch axes" if batch_ndim else ""
            raise InputError(f"{self.name} has shape {array.shape}, not {self.shape}{after}.")
        if self.kind == "box" or (self.kind == "image" and array.dtype == np.uint8):
            return array
        if isinstance(leaf, (int, np.integer)) and self.low[0] <= int(leaf) <= self.high[0]:
            return array  # spares a single Discrete value the array operations below
        low, high = self.bounds
        legal = (array >= low) & (array <= high)
        if array.dtype.kind == "f":
            legal &= array == np.rint(array)
        if not legal.all():
            value, low, high = (x[~legal][0] for x in np.broadcast_arrays(array, low, high))
            raise InputError(
                f"{self.name} holds {value}, which is not an integer from {low:.0f} to {high:.0f}."
            )
        return array

    def restore(self, array: Any) -> Shaped[np.ndarray, "..."]:
        """A fresh array of the space's own dtype, within its bounds."""
        if self.kind != "box":
            return np.array(array, self.dtype)
        # Clipping happens in float64, because rounding to float32 can cross a float64 bound.
        low, high = self.bounds
        array = np.minimum(np.maximum(np.asarray(array, np.float64), low), high)
        return np.asarray(array if self.dtype.startswith("float") else np.rint(array), self.dtype)

    def describe(self) -> str:
        shape = "x".join(map(str, self.shape)) or "1"
        if self.kind == "image":
            order = "channels first" if self.channels_first else "channels last"
            return f"{shape} image, {'one channel' if len(self.shape) == 2 else order}, uint8"
        span = f"from {min(self.low, default=0):g} to {max(self.high, default=0):g}"
        if self.kind == "box":
            return f"{shape} {self.dtype} {'number' if self.size == 1 else 'numbers'} {span}"
        if self.size == 1:
            return f"a choice of {self.sizes[0]}, {span}"
        return f"{shape} choices with {sum(self.sizes)} options in all, {span}"


@dataclass(frozen=True)
class Layout:
    """The parts of a space in a fixed order, and how they nest."""

    parts: tuple[Part, ...]
    nesting: Nesting = None

    @classmethod
    def of(cls, space: spaces.Space, role: Role) -> Self:
        parts: list[Part] = []

        def visit(space: spaces.Space, path: Path) -> Nesting:
            if isinstance(space, spaces.Tuple):
                return "tuple", tuple((i, visit(s, (*path, i))) for i, s in enumerate(space))
            if isinstance(space, spaces.Dict):
                if not all(isinstance(key, (str, int)) for key in space):
                    raise InputError(f"The {role} space's keys must be strings or integers.")
                return "dict", tuple((key, visit(s, (*path, key))) for key, s in space.items())
            parts.append(_read_part(space, path, role))
            return None

        nesting = visit(space, ())
        if not any(part.size for part in parts):
            raise InputError(f"The {role} space {space} is empty.")
        return cls(tuple(parts), nesting)

    def leaves(self, value: Any) -> tuple[Any, ...]:
        """The value's leaves in the order of `parts`, untouched."""
        return tuple(part.pick(value) for part in self.parts)

    def nest(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `leaves`."""
        return _nest(self.nesting, iter(leaves))

    def split(self, value: Any, batch_ndim: int = 0) -> Arrays:
        """Fresh arrays in the stored dtypes, from a member of the space or a batch of members."""
        arrays = tuple(
            part.check(part.pick(value), batch_ndim).astype(part.stored_dtype)
            for part in self.parts
        )
        if batch_ndim and len(batches := {array.shape[:batch_ndim] for array in arrays}) > 1:
            raise InputError(f"The parts have different batch shapes: {sorted(batches)}.")
        return arrays

    def join(self, arrays: Sequence[Any]) -> Any:
        """A member of the space, or a batch of members. Boxes are clipped to their bounds."""
        # Indexing by () makes a Discrete value a scalar, which environments use as a key.
        return self.nest(
            [
                part.restore(array)[() if part.kind == "choice" else ...]
                for part, array in zip(self.parts, arrays, strict=True)
            ]
        )

    def join_each(self, arrays: Sequence[Any]) -> list[Any]:
        """One member of the space for each row of the arrays."""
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
        """An action mask, flat or nested as in Gymnasium's `sample`, as one flat vector."""
        if not self.options:
            raise InputError("An action mask needs discrete actions, and this space has none.")
        if batch_ndim:
            return np.stack([self.read_mask(row, batch_ndim - 1) for row in mask])
        choices = [part for part in self.parts if part.kind == "choice"]
        if self.nesting is not None and _is_nested(mask):
            flat = np.concatenate([_part_mask(part, part.pick(mask)) for part in choices])
        elif len(choices) == 1:
            flat = _part_mask(choices[0], mask)
        else:
            flat = _booleans(_flatten(mask), self.options)
        if not self.leaves_a_choice(flat):
            raise InputError("The action mask leaves no legal action.")
        return flat

    def leaves_a_choice(self, mask: Bool[np.ndarray, "*batch options"]) -> bool:
        """Whether every choice has a legal option."""
        return bool(np.logical_or.reduceat(mask, self.option_starts, axis=-1).all())

    def describe(self) -> list[tuple[str, str]]:
        return [(part.name, part.describe()) for part in self.parts]

    def to_json(self) -> dict[str, Any]:
        """Data for strict JSON, which has no infinity: a missing bound is None."""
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


def _read_part(space: Any, path: Path, role: Role) -> Part:
    where = f"The {role} space" + (f" at {_path_name(path)}" if path else "")
    kind: Literal["box", "choice"] = "choice"
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        low = np.asarray(space.start, np.float64)
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.array(0.0), np.array(1.0)
        kind = "choice" if role == "action" else "box"
    elif isinstance(space, spaces.Box):
        # Many environments write the largest float where they mean infinity.
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        low = np.where(space.bounded_below & (low > -FLOAT32_MAX), low, -np.inf)
        high = np.where(space.bounded_above & (high < FLOAT32_MAX), high, np.inf)
        few_integers = space.low.dtype.kind != "f" and np.all(high - low < MAX_BOX_OPTIONS)
        kind = "choice" if role == "action" and few_integers else "box"
    else:
        from_gym = type(space).__module__.startswith("gym.")
        raise InputError(
            f"{where} is {'gym.spaces.' if from_gym else ''}{type(space).__name__}, which is not "
            "supported. Use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or "
            "Tuple of them."
        )

    shape, dtype = tuple(map(int, space.shape or ())), np.dtype(space.dtype).name
    low, high = np.broadcast_to(low, shape), np.broadcast_to(high, shape)
    size = low.size if kind == "box" or low.size > MAX_SIZE else int(np.sum(high - low + 1))
    if size > MAX_SIZE:
        unit = "elements" if kind == "box" else "options"
        raise InputError(f"{where} has {size:,} {unit}, and the limit is {MAX_SIZE:,}.")
    if kind == "choice" and np.any(np.maximum(-low, high) >= 2**31):
        raise InputError(f"{where} has values that do not fit in 32 bits.")
    pixels = kind == "box" and dtype == "uint8" and np.all(low == 0) and np.all(high == 255)
    if pixels and _is_picture_shaped(shape):
        return Part(path, "image", shape, dtype)
    return Part(path, kind, shape, dtype, tuple(low.ravel().tolist()), tuple(high.ravel().tolist()))


def _channels_first(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    # Two equal axes are the sides of a square; otherwise the channels are the shorter end.
    return first != middle and (middle == last or first < last)


def _is_picture_shaped(shape: tuple[int, ...]) -> bool:
    sides = shape[-2:] if len(shape) == 2 or _channels_first(shape) else shape[-3:-1]
    return 2 <= len(shape) <= 4 and min(sides) >= MIN_IMAGE_SIDE


def _dtype_range(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    limits = np.iinfo(dtype)
    # As a float, the greatest 64-bit integer rounds up to one that no longer fits.
    return float(limits.min), float(math.floor(math.nextafter(limits.max + 1, 0)))


def _path_name(path: Path) -> str:
    keys = (f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    return "".join(keys).removeprefix(".") or "value"


def _nest(nesting: Nesting, leaves: Iterator[Any]) -> Any:
    if nesting is None:
        return next(leaves)
    container, children = nesting
    built = {key: _nest(child, leaves) for key, child in children}
    return built if container == "dict" else tuple(built.values())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, (list, tuple)) else value


def _numbers(value: Any, name: str) -> Shaped[np.ndarray, "..."]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} is not an array of numbers: {value!r:.80}")
    return array


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (
        isinstance(mask, (tuple, list)) and len(mask) > 0 and not np.isscalar(mask[0])
    )


def _flatten(mask: Any) -> Shaped[np.ndarray, " options"]:
    if isinstance(mask, (tuple, list)) and _is_nested(mask):
        return np.concatenate([_flatten(piece) for piece in mask])
    return _numbers(mask, "The action mask").ravel()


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
