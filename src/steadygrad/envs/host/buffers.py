"""The arrays through which a simulator and its environments exchange one step."""

import os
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
    info: Float64[np.ndarray, "envs keys"]  # the contract's keys, and then success

    @classmethod
    def allocate(cls, contract: Contract, num_envs: int) -> Self:
        def zeros(layout: Layout) -> Arrays:
            return tuple(np.zeros((num_envs, *p.shape), p.host_dtype) for p in layout.parts)

        options = contract.actions.options if contract.mask_source else 0
        return cls(
            seeds=np.zeros(num_envs, np.int64),
            action=zeros(contract.actions),
            valid=np.zeros(num_envs, bool),
            observation=zeros(contract.observations),
            last_observation=zeros(contract.observations),
            mask=np.zeros((num_envs, options), bool),
            reward=np.zeros(num_envs),
            terminated=np.zeros(num_envs, bool),
            truncated=np.zeros(num_envs, bool),
            info=np.zeros((num_envs, len(contract.info) + 1)),
        )

    def in_file(self, descriptor: int) -> Self:
        """Return buffers of the same shapes that map the file, which processes can share."""
        starts = [0]
        self._map(lambda rows: starts.append(starts[-1] + rows.nbytes + -rows.nbytes % _ALIGNMENT))
        if os.fstat(descriptor).st_size < starts[-1]:
            os.ftruncate(descriptor, starts[-1])
        block = mmap(descriptor, starts[-1])
        return self._map(lambda rows: np.ndarray(rows.shape, rows.dtype, block, starts.pop(0)))

    def view(self, indices: range) -> Self:
        """Return the rows of some of the environments, without copying them."""
        return self._map(lambda rows: rows[indices.start : indices.stop])

    def keep_last_observations(self, ended: Bool[np.ndarray, " envs"]) -> None:
        for last, rows in zip(self.last_observation, self.observation, strict=True):
            last[ended] = rows[ended]

    def _map(self, function: Callable[[np.ndarray], Any]) -> Self:
        fields: list[Any] = [
            tuple(map(function, field)) if isinstance(field, tuple) else function(field)
            for field in self
        ]
        return type(self)(*fields)
