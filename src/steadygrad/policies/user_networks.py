"""A user's own network."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.errors import InputError
from steadygrad.policies.observations import Inputs

# A user's network: (the shape of one input, the number of outputs, a key) to an Equinox module.
NetworkFactory = Callable[[tuple[int, ...], int, PRNGKeyArray], Callable[[Array], Array]]


class UserNetwork(eqx.Module):
    """A user's module. It sees one input at a time: a lone image as such, all else as a vector."""

    module: Callable[[Array], Array]

    def __init__(
        self, factory: NetworkFactory, example: Inputs, outputs: int, key: PRNGKeyArray
    ) -> None:
        self.module = factory(jax.eval_shape(_one_array, example).shape[1:], outputs, key)
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(self.module))):
            raise InputError("The network has no weights that JAX can see. Use an equinox.Module.")
        if (shape := jax.eval_shape(lambda: self(example)).shape[1:]) != (outputs,):
            raise InputError(f"The network's output has shape {shape}, and must be ({outputs},).")

    def __call__(self, inputs: Inputs) -> Float[Array, "rows outputs"]:
        return jax.vmap(self.module)(_one_array(inputs))


def _one_array(inputs: Inputs) -> Float[Array, "rows ..."]:
    """A lone image as it is, or else the vector followed by every image's pixels."""
    images = [image.astype(jnp.float32) / 255 for image in inputs.images]
    if len(images) == 1 and inputs.vector.shape[-1] == 0:
        return images[0]
    parts = inputs.vector, *(jax.lax.collapse(image, 1) for image in images)
    return jnp.concatenate([x for x in parts if x.shape[-1]], axis=-1)
