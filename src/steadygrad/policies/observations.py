"""From the parts of an observation to what a network reads."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8

from steadygrad.policies.normalizers import Moments, Normalizers
from steadygrad.rollout import Memory
from steadygrad.spaces.layout import Arrays, Layout
from steadygrad.spaces.parts import Part

# One array for each part, in its stored dtype and measured from its origin.
Observation = tuple[Shaped[Array, "..."], ...]

# Values that agree to this share of their size would leave float32 few digits to differ in.
CLOSE = 2**-10


class Inputs(NamedTuple):
    """Standardised numbers and one-hot choices in one vector. Images stay bytes until used."""

    vector: Float[Array, "*batch features"]
    images: tuple[UInt8[Array, "*batch height width channels"], ...]
    memory: Memory | None = None  # only for a network that has one


def from_origins(layout: Layout, origins: tuple[Any, ...] | None, arrays: Any) -> Any:
    """A batch of raw arrays as a new `Observation`, so that 1e9 + 1 is not rounded to 1e9."""
    return tuple(
        (array if origin is None else array - origin[None]).astype(part.stored_dtype)
        for part, origin, array in zip(
            layout.parts, origins or [None] * len(arrays), arrays, strict=True
        )
    )


def chosen_origins(origins: tuple[Any, ...], first: Arrays) -> tuple[Any, ...]:
    """From the first observation of each environment: a value that most are close to, or 0."""

    def origin(rows: Float[np.ndarray, "envs ..."]) -> Float[np.ndarray, "..."]:
        median = np.median(rows, axis=0)
        close = np.quantile(np.abs(rows - median), 0.75, axis=0) <= CLOSE * np.abs(median)
        return np.where(close, median, 0).astype(np.float32)

    return tuple(None if o is None else origin(x) for o, x in zip(origins, first, strict=True))


def peaks(layout: Layout, observation: Observation) -> UInt8[Array, " images"]:
    """The largest byte in each image."""
    pairs = zip(layout.parts, observation, strict=True)
    return jnp.stack([array.max() for part, array in pairs if part.kind == "image"])


def numbers(layout: Layout, observation: Observation) -> Float[Array, "*batch numbers"]:
    """The Box parts of an observation, side by side."""
    batch = _batch_shape(layout, observation)
    boxes = [
        array.reshape(*batch, part.size).astype(jnp.float32)
        for part, array in zip(layout.parts, observation, strict=True)
        if part.kind == "box"
    ]
    return jnp.concatenate(boxes, axis=-1) if boxes else jnp.zeros((*batch, 0), jnp.float32)


def encode(layout: Layout, normalizers: Normalizers | None, observation: Observation) -> Inputs:
    batch, moments = _batch_shape(layout, observation), normalizers and normalizers.observations
    raw = numbers(layout, observation)
    features, images = [moments.standardize(raw) if moments else raw], list[Array]()
    for part, array in zip(layout.parts, observation, strict=True):
        if part.kind == "choice":
            # With a mean square of 1, they count for as much as standardised numbers.
            height = math.sqrt(sum(part.sizes) / part.size)
            features.append(height * _one_hot(part, array.reshape(*batch, part.size)))
        elif part.kind == "image":
            if normalizers and normalizers.peaks is not None:
                array = _brightened(array, normalizers.peaks[len(images)])
            images.append(channels_last(part, array))
    vectors = [feature for feature in features if feature.shape[-1]] or features
    return Inputs(jnp.concatenate(vectors, axis=-1), tuple(images))


def unstandardized(moments: Moments | None, inputs: Inputs) -> Inputs:
    """With the numbers back in their own units."""
    return inputs if moments is None else _on_numbers(moments.unstandardize, moments, inputs)


def restandardized(moments: Moments | None, inputs: Inputs) -> Inputs:
    return inputs if moments is None else _on_numbers(moments.standardize, moments, inputs)


def _on_numbers(change: Callable[[Array], Array], moments: Moments, inputs: Inputs) -> Inputs:
    boxes, choices = jnp.split(inputs.vector, [len(moments.mean)], axis=-1)
    return inputs._replace(vector=jnp.concatenate([change(boxes), choices], axis=-1))


def _batch_shape(layout: Layout, observation: Observation) -> tuple[int, ...]:
    return observation[0].shape[: observation[0].ndim - len(layout.parts[0].shape)]


def _one_hot(part: Part, values: Shaped[Array, "*batch size"]) -> Float[Array, "*batch options"]:
    if part.size == 1:
        return jax.nn.one_hot(values[..., 0] - int(part.low[0]), part.sizes[0], dtype=jnp.float32)
    element = np.repeat(np.arange(part.size), part.sizes)
    option = np.concatenate(
        [low + np.arange(n) for low, n in zip(part.low, part.sizes, strict=True)]
    )
    options = option.astype(np.int32).reshape((1,) * (values.ndim - 1) + (-1,))
    return (values[..., element] == options).astype(jnp.float32)


def _brightened(image: UInt8[Array, "*shape"], peak: UInt8[Array, ""]) -> UInt8[Array, "*shape"]:
    """Small codes times a whole number, so that they fill a byte as a picture's pixels do."""
    gain = jnp.where(peak > 0, jnp.floor(255.5 / jnp.maximum(peak.astype(jnp.float32), 1)), 1)
    return jnp.minimum(image.astype(jnp.float32) * gain, 255).astype(jnp.uint8)


def channels_last(part: Part, image: Shaped[Array, "..."]) -> Shaped[Array, "*batch h w channels"]:
    if len(part.shape) == 2:
        return image[..., None]
    if part.channels_first:
        image = jnp.moveaxis(image, -3, -1)
    if len(part.shape) == 4:  # a stack of frames becomes more channels
        image = jnp.moveaxis(image, -4, -2)
        image = image.reshape(*image.shape[:-2], image.shape[-2] * image.shape[-1])
    return image
