"""What we need of JAX's compiler beyond its defaults."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float, Int

# The costs below are from `python benchmarks/tricks.py`, on 2 cores of an AMD EPYC (Zen 5).
# Without blocks, REINFORCE on CartPole takes 1.4 times as long, and TRPO on Pendulum 1.1 times.
CPU_BLOCK = 256
# If XLA shares each small loop among busy cores, PPO on CartPole takes 1.25 times as long.
ONE_CORE_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

# What compiled code gives for no value. NaN would stop a healthy run under `jax.debug_nans`.
UNDEFINED = -(2.0**127)

# True while tracing a gradient, which may then use kernels that forward mode cannot.
reverse_mode_only = jax.make_user_context(default_value=False)


@custom_vmap
def in_any_seed(condition: Bool[Array, ""]) -> Bool[Array, ""]:
    """The condition itself or, under `vmap`, whether it holds anywhere in the batch.

    JAX runs both sides of a batched branch, and copies all that a batched loop carries on each
    pass. A condition that the whole batch shares avoids both.
    """
    return condition


in_any_seed.def_vmap(lambda size, batched, condition: (condition.any(), False))


def chosen_if[Carry](condition: Bool[Array, ""], chosen: Carry, other: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def undefined_as_nan(values: Float[Array | np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    return np.where(values == UNDEFINED, np.float32(np.nan), values)


def scan_while[Carry](
    going: Callable[[Carry], Bool[Array, ""] | bool],
    body: Callable[[Carry, Int[Array, ""]], tuple[Carry, Any]],
    carry: Carry,
    length: int,
) -> tuple[Carry, Any, Int[Array, ""]]:
    """Returns the last carry, the outputs (zeros after the stop), and the number of steps run.

    Under `vmap`, all go on until the last has stopped.
    """
    body = jax.jit(body, inline=True)  # so that finding the shapes does not trace it twice
    shapes = jax.eval_shape(body, carry, jnp.int32(0))[1]

    def step(loop: tuple[Carry, Any, Array]) -> tuple[Carry, Any, Array]:
        carry, outputs, number = loop
        carry, output = body(carry, number)
        outputs = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(
                rows, row, number, 0, allow_negative_indices=False
            ),
            outputs,
            output,
        )
        return carry, outputs, number + 1

    empty = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.while_loop(
        lambda loop: in_any_seed((loop[2] < length) & going(loop[0])),
        step,
        (carry, empty, jnp.int32(0)),
    )


def block_limit() -> int:
    """Rows to work on at once. On a CPU, more spill the cache and make XLA start threads."""
    return CPU_BLOCK if jax.default_backend() == "cpu" else 2**16


def jit_for_one_core(function: Callable[..., Any]) -> Any:
    """`jax.jit` for small networks, when other sub-updates or seeds have the other cores."""
    options = ONE_CORE_OPTIONS if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=options)
