"""Two pieces of work on two CPU devices, inside one compiled call.

It has far less overhead than threads, but JAX must have been started with two CPU devices,
as the command line does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, UInt32

_AXIS = "pair"


def available() -> bool:
    return len(jax.devices()) >= 2


def replicate(tree: Any) -> Any:
    return jax.device_put(tree, jax.NamedSharding(_mesh(), jax.P()))


def on_both(function: Callable[..., Any]) -> Callable[..., Any]:
    """Both devices run all of the function, apart from its calls to `one_each`."""
    same = jax.P()
    return jax.shard_map(function, mesh=_mesh(), in_specs=same, out_specs=same, check_vma=False)


def one_each(*jobs: Callable[[], Any]) -> list[Any]:
    """Each device runs one job, and both get both results."""
    shapes = [jax.eval_shape(job) for job in jobs]
    sizes = [jax.eval_shape(_to_words, shape).size for shape in shapes]

    # Every exchange makes the devices wait for each other, so all goes in one array.
    def run(job: Callable[[], Any]) -> UInt32[Array, " words"]:
        packed = _to_words(job())
        return jnp.pad(packed, (0, max(sizes) - len(packed)))

    own = jax.lax.switch(jax.lax.axis_index(_AXIS), [partial(run, job) for job in jobs])
    both = jax.lax.all_gather(own, _AXIS)
    return [_from_words(both[i, : sizes[i]], shapes[i]) for i in range(len(jobs))]


def _mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(jax.devices()[:2], (_AXIS,))


def _to_words(tree: Any) -> UInt32[Array, " words"]:
    return jnp.concatenate([leaf.ravel().view(jnp.uint32) for leaf in jax.tree.leaves(tree)])


def _from_words(packed: UInt32[Array, " words"], shapes: Any) -> Any:
    _, unravel = ravel_pytree(jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.uint32), shapes))
    return jax.tree.map(lambda words, leaf: words.view(leaf.dtype), unravel(packed), shapes)
