"""Threads that work under the caller's JAX contexts, which JAX keeps for each thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax

# jax.debug_nans, jax.default_device, jax.enable_x64 and the like.
_CONTEXTS = [value for value in vars(jax).values() if isinstance(value, type(jax.debug_nans))]


def thread_pool(threads: int, initializer: Callable[[], None] = lambda: None) -> ThreadPoolExecutor:
    """A pool whose threads enter each `with jax....` block that this one is in."""
    wanted = [(context, context.value) for context in _CONTEXTS]

    def start() -> None:
        for context, value in wanted:
            if context.value != value:
                context(value).__enter__()  # for the life of the thread
        initializer()

    return ThreadPoolExecutor(threads, initializer=start)
