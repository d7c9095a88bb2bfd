"""From the parts of an observation to what a network reads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8

from steadygrad.policies.normalizers import Moments
from steadygrad.policies.parts import Part
from steadygrad.policies.spaces import Layout

Observation = tuple[Shaped[Array, "..."], ...]


class Inputs(NamedTuple):
    """Standardised numbers and one-hot choices in one vector. Images stay bytes until used."""

    vector: Float[Array, "*batch features"]
    images: tuple[UInt8[Array, "*batch height width channels"], ...]


def numbers(layout: Layout, observation: Observation) -> Float[Array, "*batch numbers"]:
    """The Box parts of an observation, side by side."""
    batch = _batch_shape(layout, observation)
    boxes = [
        array.reshape(*batch, part.size).astype(jnp.float32)
        for part, array in zip(layout.parts, observation, strict=True)
        if part.kind == "box"
    ]
    return jnp.concatenate(boxes, axis=-1) if boxes else jnp.zeros((*batch, 0), jnp.float32)


def encode(layout: Layout, moments: Moments | None, observation: Observation) -> Inputs:
    batch = _batch_shape(layout, observation)
    raw = numbers(layout, observation)
    features, images = [raw if moments is None else moments.standardize(raw)], []
    for part, array in zip(layout.parts, observation, strict=True):
        if part.kind == "choice":
            # With a mean square of 1, they count for as much as standardised numbers.
            height = math.sqrt(sum(part.sizes) / part.size)
            features.append(height * _one_hot(part, array.reshape(*batch, part.size)))
        elif part.kind == "image":
            images.append(_channels_last(part, array))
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
    option = option.astype(np.int32).reshape((1,) * (values.ndim - 1) + (-1,))
    return (values[..., element] == option).astype(jnp.float32)


def _channels_last(part: Part, image: UInt8[Array, "..."]) -> UInt8[Array, "*batch h w channels"]:
    if len(part.shape) == 2:
        return image[..., None]
    if part.channels_first:
        image = jnp.moveaxis(image, -3, -1)
    if len(part.shape) == 4:  # a stack of frames becomes more channels
        image = jnp.moveaxis(image, -4, -2)
        image = image.reshape(*image.shape[:-2], image.shape[-2] * image.shape[-1])
    return image
