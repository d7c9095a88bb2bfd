"""Work on two CPU devices, inside one compiled call.

It has far less overhead than threads, but JAX must have been started as the command line starts it.
Both devices run all of a function, apart from the parts that they share.
"""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, UInt32

# What the devices share: calls to `one_each`, or calls to `fold`.
Shared = Literal["jobs", "passes"]


def available() -> bool:
    """Whether there are two CPU devices, and one may wait for the other.

    By default XLA aborts the process after a wait of 60 s. Only a flag that it reads as it starts
    lifts that limit; the compiler option of the same name is ignored.
    """
    may_wait = "--xla_cpu_collective_call_terminate_timeout_seconds" in os.getenv("XLA_FLAGS", "")
    return may_wait and len(jax.devices()) >= 2 and jax.default_backend() == "cpu"


def replicate(tree: Any, shared: Shared) -> Any:
    return jax.device_put(tree, jax.NamedSharding(_mesh(shared), jax.P()))


def first_copy(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)


def on_both(function: Callable[..., Any], shared: Shared) -> Callable[..., Any]:
    same, mesh = jax.P(), _mesh(shared)

    # An empty input can crash the compiler of JAX 0.11, so each device makes those for itself.
    def paired(*inputs: Any) -> Any:
        filled, empty = eqx.partition(inputs, lambda leaf: leaf.size > 0)

        @jax.shard_map(mesh=mesh, in_specs=same, out_specs=same, check_vma=False)
        def on_each(filled: Any) -> Any:
            blanks = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), empty)
            return function(*eqx.combine(filled, blanks))

        return on_each(filled)

    return paired


def devices_folding() -> int:
    """How many devices will share a `fold` that is traced here."""
    return 2 if "passes" in jax.sharding.get_abstract_mesh().manual_axes else 1


def fold(passes: Int[Array, ""] | int, add: Callable[[Array, Any], Any], zeros: Any) -> Any:
    """`fori_loop` for passes that each add to a total, so that devices can take turns."""
    if devices_folding() == 1:
        return jax.lax.fori_loop(0, passes, add, zeros)
    own = jax.lax.axis_index("passes")
    turns = (passes + 1 - own) // 2
    total = jax.lax.fori_loop(0, turns, lambda turn, total: add(2 * turn + own, total), zeros)
    return jax.lax.psum(total, "passes")


def one_each(*jobs: Callable[[], Any]) -> list[Any]:
    """Each device runs one job, and both get both results."""
    jobs = tuple(jax.jit(job, inline=True) for job in jobs)  # so that each is traced once
    shapes = [jax.eval_shape(job) for job in jobs]
    sizes = [jax.eval_shape(_to_words, shape).size for shape in shapes]

    # Every exchange makes the devices wait for each other, so all goes in one array.
    def run(job: Callable[[], Any]) -> UInt32[Array, " words"]:
        packed = _to_words(job())
        return jnp.pad(packed, (0, max(sizes) - len(packed)))

    own = jax.lax.switch(jax.lax.axis_index("jobs"), [partial(run, job) for job in jobs])
    both = jax.lax.all_gather(own, "jobs")
    return [from_words(both[i, : sizes[i]], shapes[i]) for i in range(len(jobs))]


def _mesh(shared: Shared) -> jax.sharding.Mesh:
    return jax.sharding.Mesh(jax.devices()[:2], (shared,))


def _to_words(tree: Any) -> UInt32[Array, " words"]:
    return jnp.concatenate([leaf.ravel().view(jnp.uint32) for leaf in jax.tree.leaves(tree)])


def from_words(packed: UInt32[Array, " words"], shapes: Any) -> Any:
    """The arrays of a tree of 32-bit shapes, from their bits side by side."""
    leaves, structure = jax.tree.flatten(shapes)
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    pieces = (
        packed[end - x.size : end].view(x.dtype).reshape(x.shape)
        for x, end in zip(leaves, ends, strict=True)
    )
    return jax.tree.unflatten(structure, pieces)
