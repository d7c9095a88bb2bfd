"""Networks from a batch of inputs to a batch of outputs."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt8

from steadygrad.policies.kernels import map_images, matmul
from steadygrad.policies.layers import (
    ACTIVATIONS,
    Convolution,
    Dense,
    initial_weights,
)
from steadygrad.policies.observations import Inputs, channels_last
from steadygrad.randomness import split
from steadygrad.spaces.parts import Part

NAMED_NETWORKS = ("mlp", "cnn", "karpathy")

# (channels, kernel side, stride). The first is the network of Mnih et al. (2015).
LARGE_IMAGE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
SMALL_IMAGE_LAYERS = ((16, 3, 1), (32, 3, 2))
SMALLEST_LARGE_IMAGE = 36
# A feature that barely varies at first is magnified by the normaliser, and would saturate a
# full-sized first layer once the policy moves it.
FIRST_LAYER_GAIN = 0.3


# A grid of numbers, and where it starts in the input vector.
Grid = tuple[Part, int]


class Convolutions(eqx.Module):
    layers: tuple[Convolution, ...]
    padding: tuple[int, ...] = eqx.field(static=True)  # rows and columns of zeros

    def __init__(self, shape: tuple[int, ...], key: PRNGKeyArray, padded: bool) -> None:
        large = min(shape[:2]) >= SMALLEST_LARGE_IMAGE
        plan = LARGE_IMAGE_LAYERS if large else SMALL_IMAGE_LAYERS
        inputs = [shape[2], *(channels for channels, _, _ in plan)]
        keys = split(key, len(plan))
        self.layers = tuple(Convolution(inputs[i], *plan[i], keys[i]) for i in range(len(plan)))
        # The last layer sees `field` pixels at a time, and moves `jump` pixels in a step.
        field, jump = 1, 1
        for _, side, stride in plan:
            field, jump = field + (side - 1) * jump, jump * stride
        self.padding = tuple(max(field - n, (field - n) % jump) if padded else 0 for n in shape[:2])

    def __call__(self, image: Shaped[Array, "rows h w channels"]) -> Float[Array, "rows features"]:
        return map_images(self._encode, image)

    def _encode(self, image: Shaped[Array, "rows h w channels"]) -> Float[Array, "rows features"]:
        x = _brightness(image) if image.dtype == jnp.uint8 else image
        if any(self.padding):
            x = jnp.pad(x, ((0, 0), *((0, extra) for extra in self.padding), (0, 0)))
        for layer in self.layers:
            x = jax.nn.relu(layer(x))
        return _flatten(x)


class Network(eqx.Module):
    """Dense layers over the input vector and, for each image, convolutions or its bare pixels."""

    encoders: tuple[Convolutions, ...]
    hidden: tuple[Dense, ...]
    head: Dense
    activation: str = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)
    grids: tuple[Grid, ...] = eqx.field(static=True)  # these are read as images are

    def __init__(
        self,
        example: Inputs,
        hidden: tuple[int, ...],
        outputs: int,
        key: PRNGKeyArray,
        *,
        activation: str = "tanh",
        layer_norm: bool = False,
        convolutions: bool = True,
        padded: bool = False,
        grids: tuple[Grid, ...] = (),
        head_gain: float = 1.0,
    ) -> None:
        self.grids, example = grids, jax.eval_shape(lambda x: _with_grids(grids, x), example)
        shapes = [image.shape[-3:] for image in example.images] if convolutions else []
        keys = iter(split(key, len(shapes) + len(hidden) + 1))
        self.encoders = tuple(Convolutions(shape, next(keys), padded) for shape in shapes)
        widths = [jax.eval_shape(_features, self.encoders, example).shape[-1], *hidden]
        gains = [1.0 if activation == "tanh" else math.sqrt(2) for _ in hidden]
        if hidden and not example.images:
            gains[0] *= FIRST_LAYER_GAIN
        self.hidden = tuple(
            Dense(widths[i], widths[i + 1], gain, next(keys)) for i, gain in enumerate(gains)
        )
        self.head = Dense(widths[-1], outputs, head_gain, next(keys))
        self.activation, self.layer_norm = activation, layer_norm

    def __call__(self, inputs: Inputs) -> Float[Array, "rows outputs"]:
        x = _features(self.encoders, _with_grids(self.grids, inputs))
        for layer in self.hidden:
            x = layer(x)
            x = ACTIVATIONS[self.activation](jax.nn.standardize(x) if self.layer_norm else x)
        return self.head(x)


class Karpathy(eqx.Module):
    """Karpathy's (2016) network for Pong: ReLU units on a change of frame, with no biases.

    It has one output. As a policy, that is the logit of the first action against the second.
    """

    hidden: Float[Array, "pixels units"]
    head: Float[Array, "units 1"]
    outputs: int = eqx.field(static=True)

    def __init__(self, example: Inputs, units: int, outputs: int, key: PRNGKeyArray) -> None:
        keys, self.outputs = split(key), outputs
        self.hidden = initial_weights(keys[0], (math.prod(example.images[0].shape[1:]), units), 1)
        self.head = initial_weights(keys[1], (units, 1), 1)

    def __call__(self, inputs: Inputs) -> Float[Array, "rows outputs"]:
        change = (_flatten(inputs.images[0]).astype(jnp.float32) - 127) / 127
        logit = matmul(jax.nn.relu(matmul(change, self.hidden)), self.head)
        return jnp.pad(logit, ((0, 0), (0, self.outputs - 1)))


def _with_grids(grids: tuple[Grid, ...], inputs: Inputs) -> Inputs:
    """With each grid moved from the vector to the images."""
    vector, images = inputs.vector, inputs.images
    for part, start in reversed(grids):
        before, cells, after = jnp.split(vector, [start, start + part.size], axis=-1)
        images += (channels_last(part, cells.reshape(cells.shape[0], *part.shape)),)
        vector = jnp.concatenate([x for x in (before, after) if x.shape[-1]] or [before], axis=-1)
    return Inputs(vector, images)


def _features(encoders: tuple[Convolutions, ...], inputs: Inputs) -> Float[Array, "rows features"]:
    if encoders:
        seen = [encoder(image) for encoder, image in zip(encoders, inputs.images, strict=True)]
    else:
        seen = [_flatten(_brightness(image)) for image in inputs.images]
    return jnp.concatenate([x for x in (inputs.vector, *seen) if x.shape[-1]], axis=-1)


def _brightness(image: UInt8[Array, "*shape"]) -> Float[Array, "*shape"]:
    return image.astype(jnp.float32) / 255


def _flatten(x: Float[Array, "rows ..."]) -> Float[Array, "rows features"]:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))
