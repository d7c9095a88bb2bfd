"""The arrays through which a simulator and its environments exchange one step."""

import math
from collections.abc import Callable
from mmap import mmap
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float64, Int64

from steadygrad.envs.host.contract import Contract
from steadygrad.spaces.layout import Arrays, Layout

_ALIGNMENT = 64


class Buffers(NamedTuple):
    """One row for each environment, in private memory or in memory shared with workers."""

    seeds: Int64[np.ndarray, " envs"]
    action: Arrays
    valid: Bool[np.ndarray, " envs"]
    observation: Arrays
    last_observation: Arrays  # meaningful only in rows that have just ended
    mask: Bool[np.ndarray, "envs options"]
    reward: Float64[np.ndarray, " envs"]
    terminated: Bool[np.ndarray, " envs"]
    truncated: Bool[np.ndarray, " envs"]

    @classmethod
    def allocate(
        cls,
        contract: Contract,
        num_envs: int,
        memory: Callable[[int], bytearray | mmap] = bytearray,
    ) -> Self:
        """Lay the arrays out in the one block that `memory` returns for a size in bytes."""

        def rows_of(layout: Layout) -> list[tuple[tuple[int, ...], np.dtype]]:
            return [(part.shape, part.host_dtype) for part in layout.parts]

        flag, observation = ((), np.dtype(bool)), rows_of(contract.observations)
        options = contract.actions.options if contract.mask_source else 0
        fields: dict[str, Any] = {
            "seeds": ((), np.dtype(np.int64)),
            "action": rows_of(contract.actions),
            "valid": flag,
            "observation": observation,
            "last_observation": observation,
            "mask": ((options,), np.dtype(bool)),
            "reward": ((), np.dtype(np.float64)),
            "terminated": flag,
            "truncated": flag,
        }
        rows = [row for f in fields.values() for row in (f if isinstance(f, list) else [f])]
        sizes = [num_envs * math.prod(shape) * dtype.itemsize for shape, dtype in rows]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        block = memory(starts.pop())
        arrays = (
            np.ndarray((num_envs, *shape), dtype, block, start)
            for (shape, dtype), start in zip(rows, starts, strict=True)
        )
        built: dict[str, Any] = {
            name: tuple(next(arrays) for _ in f) if isinstance(f, list) else next(arrays)
            for name, f in fields.items()
        }
        return cls(**built)

    def rows(self, num_envs: range) -> Self:
        """A view of some of the environments."""
        span = slice(num_envs.start, num_envs.stop)
        views: list[Any] = [
            tuple(part[span] for part in field) if isinstance(field, tuple) else field[span]
            for field in self
        ]
        return type(self)(*views)
