"""Independent random streams, each derived from the seed by hashing."""

import math
from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

SHUFFLE_ROUNDS = 8


class Stream(IntEnum):
    WEIGHTS = 0
    ACTIONS = 1
    ENVIRONMENTS = 2
    MINIBATCHES = 3
    EVALUATION = 4


def generator(seed: int, stream: Stream, *path: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *path)))


def environment_seeds(rng: np.random.Generator, num_envs: int) -> Int[np.ndarray, " envs"]:
    """Scattered seeds: consecutive ones would let two runs share environments."""
    return rng.integers(2**31, size=num_envs)


def key_table(seed: int) -> UInt32[np.ndarray, "streams 2"]:
    """The seed as compiled code takes it: the bits of one key for each stream."""
    return np.stack([generator(seed, s).integers(2**32, size=2, dtype=np.uint32) for s in Stream])


def stream_keys(key: PRNGKeyArray | int) -> UInt32[Array | np.ndarray, "streams 2"]:
    """The key table of a seed or of any JAX key. A table passes through."""
    if isinstance(key, int):
        return key_table(key)
    shape = len(Stream), 2
    return key if key.shape == shape else jax.random.bits(key, shape, jnp.uint32)


def key_for(
    table: UInt32[Array, "streams 2"], stream: Stream, update: Int[Array, ""] | int = 0
) -> PRNGKeyArray:
    """The key of one stream at one update. Threefry is counter-based, so adding makes a new key."""
    return as_key(table[stream] + jnp.array([0, 1], jnp.uint32) * jnp.asarray(update, jnp.uint32))


def as_key(bits: UInt32[Array | np.ndarray, "*batch 2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(bits), impl="threefry2x32")


def is_key(leaf: Any) -> bool:
    """Whether it is a typed key, which NumPy cannot hold."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def zeros_like(shapes: Any) -> Any:
    """Zeros for a tree of shapes. They are NumPy's, which compile nothing, except for keys."""
    return jax.tree.map(lambda x: (jnp if is_key(x) else np).zeros(x.shape, x.dtype), shapes)


def split(key: PRNGKeyArray, shape: int | tuple[int, ...] = 2) -> PRNGKeyArray:
    """As `jax.random.split`. On a CPU each of JAX's own draws takes 0.1 s to compile."""
    return as_key(_words(key, (*np.atleast_1d(shape).tolist(), 2)))


def symmetric_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Numbers from -1 to 1, hashed for the same reason."""
    return (_words(key, shape) >> 8).astype(jnp.float32) / 2**23 - 1


def shuffle(
    key: PRNGKeyArray, position: Int[Array, " size"], count: Int[Array, ""] | int
) -> Int[Array, " size"]:
    """Where a random permutation of range(count) sends each position.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012). It needs no sort, which
    is slow on a CPU, and `count` need not be known when it compiles.
    """
    size = jnp.maximum(count, 1).astype(jnp.uint32)
    mixed = position.astype(jnp.uint32)
    for round_key in _words(key, (SHUFFLE_ROUNDS,)):
        pivot = round_key % size
        partner = jnp.where(mixed <= pivot, pivot - mixed, pivot + size - mixed)
        swap = _hash(jnp.maximum(mixed, partner) ^ round_key) >> 31 == 1
        mixed = jnp.where(swap, partner, mixed)
    return mixed.astype(jnp.int32)


def _words(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    bits, counter = jax.random.key_data(key), jnp.arange(math.prod(shape), dtype=jnp.uint32)
    return _hash(_hash(_hash(counter) ^ bits[0]) + bits[1]).reshape(shape)


@partial(jax.jit, inline=True)
def _hash(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """The multiply-and-shift mixer that finishes MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
