"""The valid steps of a rollout as rows, to be shuffled, split and summed over."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from steadygrad import two_devices
from steadygrad.compiling import block_limit
from steadygrad.randomness import shuffle
from steadygrad.rollout import Rollout

Size = Int[Array, ""] | int  # an int where it is known at compile time


@dataclass(frozen=True)
class Samples:
    """The rows `index[start : start + count]`.

    Work goes through them in small blocks, so that its time follows `count`, not the padding
    that uneven episodes need, and its memory follows neither.
    """

    rows: PyTree[Array]
    index: Int[Array, " size"]
    start: Size
    count: Size
    capacity: int  # the most that `count` can be

    @classmethod
    def from_rollout(cls, rollout: Rollout, rows: PyTree[Array]) -> Self:
        """The valid steps, one environment after another, of arrays that start [time, envs]."""
        (time, num_envs), size = rollout.reward.shape, rollout.reward.size
        flat = jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[2:]), rows)
        if rollout.padded:
            (place,), count = jnp.nonzero(rollout.valid.T.ravel(), size=size), rollout.valid.sum()
        else:
            place, count = jnp.arange(size), size  # type: ignore[assignment]
        return cls(flat, place % time * num_envs + place // time, 0, count, size)

    @classmethod
    def whole(cls, rows: PyTree[Array]) -> Self:
        """All of the rows, as they stand."""
        size = len(jax.tree.leaves(rows)[0])
        return cls(rows, jnp.arange(size), 0, size, size)

    @property
    def size(self) -> Float[Array, ""]:
        """The count as something to divide by."""
        return jnp.maximum(self.count, 1).astype(jnp.float32)

    def shuffled(self, key: PRNGKeyArray) -> Self:
        order = shuffle(key, jnp.arange(self.capacity), self.count)
        return replace(self, index=_take(self.index, self.start + order), start=0)

    def part(self, number: Size, parts: int) -> Self:
        """One of `parts` consecutive runs, whose sizes differ by one at most."""
        least, spare = self.count // parts, self.count % parts
        start, count = self.start + number * least, least
        if not isinstance(spare, int) or spare:
            start, count = start + jnp.minimum(number, spare), count + (number < spare)
        return replace(self, start=start, count=count, capacity=-(-self.capacity // parts))

    def spread(self, most: int) -> Self:
        """At most `most` rows, evenly spaced."""
        if self.capacity <= most:
            return self
        count = min(self.count, most) if isinstance(self.count, int) else self.count.clip(max=most)
        position = (jnp.arange(most) + 0.5) * (self.count / jnp.maximum(count, 1))
        index = _take(self.index, self.start + position.astype(jnp.int32))
        return replace(self, index=index, start=0, count=count, capacity=most)

    def accumulate[Total](self, of_block: Callable[[Any, Float[Array, " block"]], Total]) -> Total:
        """Add up `of_block(rows, keep)`, where `keep` is 0 for rows that only fill the block."""
        if self.capacity == self._block_size:
            return of_block(*self._block(0))
        shapes = jax.eval_shape(lambda: of_block(*self._block(0)))
        return two_devices.fold(
            self._blocks,
            lambda number, total: jax.tree.map(jnp.add, total, of_block(*self._block(number))),
            jax.tree.map(jnp.zeros_like, shapes),
        )

    def mean[Total](self, per_row: Callable[[Any], Total]) -> Total:
        """The mean of each [rows] array that `per_row` returns."""
        return self.accumulate(
            lambda rows, keep: jax.tree.map(lambda x: (x * keep).sum() / self.size, per_row(rows))
        )

    def _block(self, number: Size) -> tuple[Any, Float[Array, " block"]]:
        offset = number * self._block_size + jnp.arange(self._block_size)
        whole = isinstance(self.count, int) and self.count % self._block_size == 0
        keep = jnp.ones(offset.shape, jnp.float32) if whole else offset < self.count
        # Padding with a real row keeps it finite, so that multiplying by 0 removes it.
        index = _take(self.index, self.start + (offset if whole else jnp.where(keep, offset, 0)))
        return jax.tree.map(lambda leaf: _take(leaf, index), self.rows), keep.astype(jnp.float32)

    @property
    def _block_size(self) -> int:
        devices = two_devices.devices_folding()
        fewest_blocks = devices * -(-self.capacity // (devices * block_limit()))
        return -(-self.capacity // fewest_blocks)

    @property
    def _blocks(self) -> Size:
        return -(-self.count // self._block_size)


def map_steps[Total](
    rollout: Rollout, per_row: Callable[[Any], Total], rows: PyTree[Array]
) -> Total:
    """Apply a function of rows to the valid steps of [time, envs] arrays. Padding gets zeros."""
    samples, (time, num_envs) = Samples.from_rollout(rollout, rows), rollout.reward.shape
    size = samples._block_size
    shapes = jax.eval_shape(lambda: per_row(samples._block(0)[0]))
    most_blocks = -(-samples.capacity // size)

    def fill(number: Size, packed: Any) -> Any:
        results = per_row(samples._block(number)[0])
        return jax.tree.map(lambda blocks, block: blocks.at[number].set(block), packed, results)

    def unpack(blocks: Array) -> Array:
        packed = blocks.reshape(most_blocks * size, *blocks.shape[2:])[: samples.capacity]
        if not rollout.padded:
            return packed.reshape(num_envs, time, *packed.shape[1:]).swapaxes(0, 1)
        place = jnp.cumsum(rollout.valid.T.ravel()).reshape(num_envs, time).T - 1
        return packed.at[jnp.where(rollout.valid, place, len(packed))].get(
            mode="fill", fill_value=0
        )

    empty = jax.tree.map(lambda leaf: jnp.zeros((most_blocks, *leaf.shape), leaf.dtype), shapes)
    return jax.tree.map(unpack, two_devices.fold(samples._blocks, fill, empty))


def _take(array: Array, index: Int[Array, " rows"]) -> Array:
    return array.at[index].get(mode="clip", wrap_negative_indices=False)
