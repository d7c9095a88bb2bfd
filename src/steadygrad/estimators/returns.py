"""Discounted sums over time. Every function takes arrays with time first."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from steadygrad.schedules import Scalar

Sequence = Float[Array, "time *envs"]
Flags = Bool[Array, "time *envs"]

NORMALIZE_EPSILON = 1e-8


def discounted_sum(x: Sequence, discount: Scalar, ended: Flags) -> Sequence:
    """y_t = x_t + discount · y_{t+1}, where the sum stops at each step that `ended` marks."""

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + jnp.where(now[1], 0, discount * later)
        return total, total

    return jax.lax.scan(step, jnp.zeros(x.shape[1:], x.dtype), (x, ended), reverse=True)[1]


def location_and_scale(
    x: Sequence, valid: Flags, axis: int | None = None
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """The mean and the population deviation plus 1e-8, which standardise x."""
    xp = x.__array_namespace__()  # `compute_advantages` stays in NumPy, and compiles nothing
    count = xp.maximum(valid.sum(axis, keepdims=True), 1)

    def mean(y: Sequence) -> Array:
        return xp.where(valid, y, 0).sum(axis, keepdims=True) / count

    # A second pass removes the first one's rounding, which would turn equal values into ±1.
    centre = mean(x)
    centre += mean(x - centre)
    return centre, xp.sqrt(mean((x - centre) ** 2)) + NORMALIZE_EPSILON
