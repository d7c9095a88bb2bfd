"""Layers that work on a batch of rows."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.policies.kernels import convolve, matmul
from steadygrad.randomness import symmetric_uniform

ACTIVATIONS = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
}


def initial_weights(key: PRNGKeyArray, shape: tuple[int, ...], gain: float) -> Float[Array, "..."]:
    """Uniform weights that multiply the deviation of their input by `gain`. Outputs are last."""
    limit = gain * math.sqrt(3 / max(math.prod(shape[:-1]), 1))
    return limit * symmetric_uniform(key, shape)


class Dense(eqx.Module):
    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, gain: float, key: PRNGKeyArray) -> None:
        self.weight = initial_weights(key, (inputs, outputs), gain)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        return matmul(x, self.weight) + self.bias[None]


class Convolution(eqx.Module):
    weight: Float[Array, "side side inputs outputs"]
    bias: Float[Array, " outputs"]
    stride: int = eqx.field(static=True)

    def __init__(
        self, inputs: int, outputs: int, side: int, stride: int, key: PRNGKeyArray
    ) -> None:
        self.weight = initial_weights(key, (side, side, inputs, outputs), math.sqrt(2))
        self.bias = jnp.zeros(outputs, jnp.float32)
        self.stride = stride

    def __call__(self, x: Float[Array, "rows h w inputs"]) -> Float[Array, "rows h2 w2 outputs"]:
        return convolve(x, self.weight, self.stride) + self.bias[None, None, None]
