"""Products, convolutions and the softmax, in the forms for which XLA's CPU back end is fast.

Each gives what the plain operation does, up to rounding. This is how many times longer a job takes
without each, from `python benchmarks/tricks.py` on 2 cores of an AMD EPYC (Zen 5):

    form               job                       cost
    one row            Policy.act                2.9
    thin inputs        PPO on CartPole, 4 envs   1.5
    thin outputs       the same                  1.4
    few rows           the same                  1.5
    few options        the same                  1.4
    matmul backward    the same                  1.6
    columns            PPO on Breakout           1.08
    few images         the same                  2.5
    conv backward      the same                  8.3
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from steadygrad.compiling import reverse_mode_only

THIN_INPUTS, THIN_OUTPUTS, ONE_ROW, FEW_ROWS, SMALL_LAYER = 4, 4, 1, 8, 128
FEW_OPTIONS, PIXELS_AT_ONCE = 4, 2**18

Image = Float[Array, "rows height width channels"]
Kernel = Float[Array, "side side inputs outputs"]


def on_xlas_cpu(rows: Array) -> bool:
    """The number of rows is a symbol only in an export, whose runtime has kernels of its own."""
    return jax.default_backend() == "cpu" and not jax.export.is_symbolic_dim(rows.shape[0])


def matmul(x: Float[Array, "rows i"], weight: Float[Array, "i o"]) -> Float[Array, "rows o"]:
    return (_matmul_with_vjp if reverse_mode_only.value else _matmul)(x, weight)


def convolve(x: Image, kernel: Kernel, stride: int) -> Image:
    return (_convolve_with_vjp if reverse_mode_only.value else _convolve_forward)(x, kernel, stride)


def log_softmax(logits: Float[Array, "rows *choices options"]) -> Array:
    # XLA hands a sum over a short last axis to a library kernel, which is slow at it.
    if not on_xlas_cpu(logits) or logits.shape[-1] > FEW_OPTIONS or not logits.size:
        return jax.nn.log_softmax(logits)
    options = jnp.unstack(logits, axis=-1)
    top = jax.lax.stop_gradient(reduce(jnp.maximum, options))
    log_total = jnp.log(reduce(jnp.add, (jnp.exp(option - top) for option in options)))
    return jnp.stack([option - top - log_total for option in options], axis=-1)


def map_images(
    encode: Callable[[Array], Array], images: Shaped[Array, "rows h w channels"]
) -> Float[Array, "rows features"]:
    """Encode a few images at a time. More would spill a CPU's cache."""
    rows, *shape = images.shape
    at_once = 1 << (max(PIXELS_AT_ONCE // math.prod(shape), 1).bit_length() - 1)
    if not on_xlas_cpu(images) or rows <= at_once:
        return encode(images)
    padded = jnp.pad(images, ((0, -rows % at_once), (0, 0), (0, 0), (0, 0)))
    features = jax.lax.map(lambda some: encode(some), padded.reshape(-1, at_once, *shape))
    return features.reshape(len(padded), -1)[:rows]


_slide = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _convolve_forward(x: Image, kernel: Kernel, stride: int) -> Image:
    if len(kernel) % stride or x.shape[2] % stride or not on_xlas_cpu(x):
        return _slide(x, kernel, (stride, stride), "VALID")
    return _columns_as_channels(x, kernel, stride)


def _columns_as_channels(x: Image, kernel: Kernel, stride: int) -> Image:
    # Reading each stride's columns as more channels moves no data, and suits the kernel better.
    (rows, height, width, channels), side = x.shape, len(kernel)
    x = x.reshape(rows, height, width // stride, stride * channels)
    kernel = kernel.reshape(side, side // stride, stride * channels, -1)
    return _slide(x, kernel, (stride, 1), "VALID")


def _convolve_backward(
    stride: int, saved: tuple[Image, Kernel], cotangent: Image
) -> tuple[Image, Kernel]:
    # Inside a loop, XLA has a fast CPU kernel for this one layout, and JAX's own gradient uses
    # others that are far slower. The barriers keep the transposes from being folded in.
    x, kernel = saved
    barrier, side, spread = jax.lax.optimization_barrier, len(kernel), (stride, stride)
    padding = [(side - 1, side - 1 + (size - side) % stride) for size in x.shape[1:3]]
    flipped = barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    by_channel, by_place = barrier(x.swapaxes(0, 3)), barrier(jnp.moveaxis(cotangent, 0, 2))
    kernel_gradient = barrier(_slide(by_channel, by_place, (1, 1), "VALID", rhs_dilation=spread))
    x_gradient = _slide(cotangent, flipped, (1, 1), padding, lhs_dilation=spread)
    return x_gradient, jnp.moveaxis(kernel_gradient[:, :side, :side], 0, 2)


_convolve_with_vjp = jax.custom_vjp(_convolve_forward, nondiff_argnums=(2,))
_convolve_with_vjp.defvjp(
    lambda x, kernel, stride: (_convolve_forward(x, kernel, stride), (x, kernel)),
    _convolve_backward,
)


def _matmul(x: Float[Array, "rows i"], weight: Float[Array, "i o"]) -> Float[Array, "rows o"]:
    """x @ weight. On a CPU a matrix kernel takes longer to set up than a thin product to do."""
    inputs, outputs = weight.shape
    on_cpu = on_xlas_cpu(x)
    small = on_cpu and max(weight.shape) <= SMALL_LAYER
    if small and x.shape[0] == ONE_ROW:
        # XLA counts a loop's work once, and runs what looks this cheap on the calling thread.
        # Waking another would take most of the time of `Policy.act`.
        start = jnp.zeros(outputs, x.dtype)
        return jax.lax.scan(lambda y, xw: (y + xw[0] * xw[1], None), start, (x[0], weight))[0][None]
    if on_cpu and 0 < inputs <= THIN_INPUTS:
        return reduce(jnp.add, (x[:, i : i + 1] * weight[i : i + 1] for i in range(inputs)))
    if on_cpu and 0 < outputs <= THIN_OUTPUTS:
        return jnp.stack([x @ weight[:, o] for o in range(outputs)], axis=1)
    if small and x.shape[0] <= FEW_ROWS:
        # With no call to a matrix library in it, a rollout's whole loop can become one function.
        return jax.lax.map(lambda row: row @ weight, x)
    return x @ weight


def _matmul_backward(
    saved: tuple[Float[Array, "rows i"], Float[Array, "i o"]], cotangent: Float[Array, "rows o"]
) -> tuple[Float[Array, "rows i"], Float[Array, "i o"]]:
    # XLA's fast CPU kernels cannot take a transposed left operand, and its fallback is half as
    # fast. The barrier makes it copy the narrower operand instead of folding the transpose in.
    x, weight = saved
    barrier = jax.lax.optimization_barrier
    narrow_output = weight.shape[1] < weight.shape[0]
    weight_gradient = (
        barrier(barrier(cotangent.T) @ x).T if narrow_output else barrier(x.T) @ cotangent
    )
    return _matmul(cotangent, weight.T), weight_gradient


_matmul_with_vjp = jax.custom_vjp(_matmul)
_matmul_with_vjp.defvjp(lambda x, weight: (_matmul(x, weight), (x, weight)), _matmul_backward)
