"""The valid steps of a rollout as rows, to be shuffled, split and summed over."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from steadygrad import two_devices
from steadygrad.compiling import block_limit
from steadygrad.randomness import shuffle
from steadygrad.rollout import Memory, Rollout

FEWEST_SEQUENCES = 8  # in a block, or each step of a cell would be too small to run well

Size = Int[Array, ""] | int  # an int where it is known at compile time


class Sequences(NamedTuple):
    """How to follow a sequence through the flattened [time, envs] rows."""

    length: int
    valid: Bool[Array, "time envs"]

    def rows(
        self, starts: Int[Array, " sequences"]
    ) -> tuple[Int[Array, "length sequences"], Array]:
        """The index of each step, and whether it is a real one."""
        index = starts[None] + jnp.arange(self.length)[:, None] * self.valid.shape[1]
        return index, (index < self.valid.size) & _take(self.valid.ravel(), index)


def occupied(valid: Bool[Array, "time envs"], length: int) -> Bool[Array, "sequences envs"]:
    """Which stretches of `length` steps hold a valid one."""
    if length == 1:
        return valid
    padded = jnp.pad(valid, ((0, -len(valid) % length), (0, 0)))
    return padded.reshape(-1, length, valid.shape[1]).any(1)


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
    sequences: Sequences | None = None  # with these, each index begins a sequence of rows

    @classmethod
    def from_rollout(cls, rollout: Rollout, rows: PyTree[Array], length: int = 1) -> Self:
        """The valid steps, one environment after another, of arrays that start [time, envs].

        With a `length`, they stay together in sequences of that many steps.
        """
        flat = jax.tree.map(lambda leaf: leaf.reshape(rollout.reward.size, *leaf.shape[2:]), rows)
        length = min(length, len(rollout.reward))
        taken = occupied(rollout.valid, length)
        (time, num_envs), size = taken.shape, taken.size
        if rollout.padded:
            (place,), count = jnp.nonzero(taken.T.ravel(), size=size), taken.sum()
        else:
            place, count = jnp.arange(size), size  # type: ignore[assignment]
        index = place % time * (length * num_envs) + place // time
        return cls(
            flat, index, 0, count, size, Sequences(length, rollout.valid) if length > 1 else None
        )

    @classmethod
    def whole(cls, rows: PyTree[Array]) -> Self:
        """All of the rows, as they stand."""
        size = len(jax.tree.leaves(rows)[0])
        return cls(rows, jnp.arange(size), 0, size, size)

    @property
    def size(self) -> Float[Array, ""]:
        """The number of steps, as something to divide by."""
        steps = self.count
        if self.sequences:
            offset = jnp.arange(self.capacity)
            real = self.sequences.rows(_take(self.index, self.start + offset))[1]
            steps = (real.sum(0) * (offset < self.count)).sum()
        return jnp.maximum(steps, 1).astype(jnp.float32)

    @property
    def length(self) -> int:
        return self.sequences.length if self.sequences else 1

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
        """At most `most` rows, evenly spaced, or the sequences that hold about as many."""
        most = max(most // self.length, min(most, FEWEST_SEQUENCES))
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
        if self.sequences:
            steps, real = self.sequences.rows(index)
            index = jnp.where(real, steps, self.sequences.valid.argmax()).ravel()
            keep = (real * keep[None]).ravel()
        rows = jax.tree.map(lambda leaf: _take(leaf, index), self.rows)
        return _in_sequences(rows, self.length), keep.astype(jnp.float32)

    @property
    def _block_size(self) -> int:
        devices = two_devices.devices_folding()
        most = max(block_limit() // self.length, FEWEST_SEQUENCES)
        fewest_blocks = devices * -(-self.capacity // (devices * most))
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


def _in_sequences(rows: Any, length: int) -> Any:
    def marked(node: Any) -> Any:
        return replace(node, length=length) if isinstance(node, Memory) else node

    return jax.tree.map(marked, rows, is_leaf=lambda node: isinstance(node, Memory))


def _take(array: Array, index: Int[Array, " rows"]) -> Array:
    return array.at[index].get(mode="clip", wrap_negative_indices=False)
