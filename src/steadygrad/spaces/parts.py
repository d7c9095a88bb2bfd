"""One array of a space: how it is read from Gymnasium, checked and restored."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float64, Shaped

from steadygrad.errors import InputError

Role = Literal["observation", "action"]
Path = tuple[str | int, ...]

FLOAT32_MAX = float(np.finfo(np.float32).max)
# A range that runs from near 0 to this far out stands in for one with no bound.
LARGEST_REAL_BOUND = 1e8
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

    @cached_property
    def host_dtype(self) -> np.dtype:
        """The stored dtype, or float64 for numbers with more digits than float32 has."""
        wide = self.kind == "box" and not np.can_cast(self.dtype, np.float32)
        return np.dtype(np.float64) if wide else self.stored_dtype

    @property
    def is_grid(self) -> bool:
        """Whether it holds numbers in rows and columns, over which a CNN could slide."""
        return self.kind == "box" and _has_sides(self.shape, least=2)

    def has_range(self, largest_bound: float) -> Bool[np.ndarray, " size"]:
        """Which elements have two real bounds. 2.4e9 to 2.5e9 is a range, and 0 to 1e10 is not."""
        low, high = np.array(self.low), np.array(self.high)
        nearest, furthest = np.abs(np.clip(0, low, high)), np.maximum(-low, high)
        return (furthest < largest_bound) | (furthest < 1000 * nearest)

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
        """Return this part's leaf of a nested value."""
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError) as error:
            raise InputError(f"{self.name} is missing from the {type(value).__name__}.") from error
        return value

    def check(self, leaf: Any, batch_ndim: int = 0) -> Shaped[np.ndarray, "..."]:
        """Check that the leaf fits this part, and return it as an array without copying it."""
        array = as_numbers(leaf, self.name)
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
        """Return a new array of the space's own dtype, within its bounds."""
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


def read_part(space: Any, path: Path, role: Role) -> Part:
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
    if pixels and _has_sides(shape, least=MIN_IMAGE_SIDE):
        return Part(path, "image", shape, dtype)
    return Part(path, kind, shape, dtype, tuple(low.ravel().tolist()), tuple(high.ravel().tolist()))


def _channels_first(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    # Two equal axes are the sides of a square; otherwise the channels are the shorter end.
    return first != middle and (middle == last or first < last)


def _has_sides(shape: tuple[int, ...], least: int) -> bool:
    sides = shape[-2:] if len(shape) == 2 or _channels_first(shape) else shape[-3:-1]
    return 2 <= len(shape) <= 4 and min(sides) >= least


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


def as_numbers(value: Any, name: str) -> Shaped[np.ndarray, "..."]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} is not an array of numbers: {value!r:.80}")
    return array
