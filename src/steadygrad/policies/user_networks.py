"""A user's own network, written in Equinox, Flax NNX or Flax Linen."""

import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from steadygrad.errors import InputError
from steadygrad.policies.observations import Inputs

# From (the shape of one input, the number of outputs, a key) to a module for one input.
NetworkFactory = Callable[[tuple[int, ...], int, PRNGKeyArray], Any]

IMPURE = (
    "The network changes its own state or draws random numbers when it is called, as BatchNorm and "
    "dropout do in training mode. Remove those layers, or put them in evaluation mode."
)


class UserNetwork(eqx.Module):
    """Applies a user's module to each row of a batch."""

    module: Callable[[Array], Array]

    def __init__(
        self, factory: NetworkFactory, example: Inputs, outputs: int, key: PRNGKeyArray
    ) -> None:
        x = jnp.zeros(jax.eval_shape(_one_array, example).shape[1:], jnp.float32)
        module = factory(x.shape, outputs, key)
        if _is_module_of("flax.nnx", module):
            module = _from_nnx(module, x)
        elif _is_module_of("flax.linen", module):
            module = _from_linen(module, x, key)
        self.module = module
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(module))):
            raise InputError(
                "The network has no weights that JAX can see. Use an Equinox or Flax module."
            )
        if (shape := jax.eval_shape(lambda: self(example)).shape[1:]) != (outputs,):
            raise InputError(f"The network's output has shape {shape}, and must be ({outputs},).")

    def __call__(self, inputs: Inputs) -> Float[Array, "rows outputs"]:
        return jax.vmap(self.module)(_one_array(inputs))


class FlaxModule(eqx.Module):
    """A Flax module's arrays in plain dicts, so that their stored names are the user's own."""

    params: PyTree[Array]
    constants: PyTree[Array]  # all other variables, such as BatchNorm's running statistics
    input_shape: tuple[int, ...] = eqx.field(static=True)
    apply: Callable[[PyTree, PyTree, Array], Array] = eqx.field(static=True)

    def __check_init__(self) -> None:
        for path, array in jax.tree.leaves_with_path(self.constants):
            if not eqx.is_inexact_array(array):
                name = jax.tree_util.keystr(path, simple=True, separator=".")
                raise InputError(f"The network's variable {name} must be an array of floats.")

    def __call__(self, x: Float[Array, "..."]) -> Float[Array, " outputs"]:
        return self.apply(self.params, jax.lax.stop_gradient(self.constants), x)


def _is_module_of(library: str, module: Any) -> bool:
    """Tell without importing the library: a user who has one of its modules has imported it."""
    return library in sys.modules and isinstance(module, sys.modules[library].Module)


def _from_nnx(module: Any, x: Float[Array, "..."]) -> FlaxModule:
    from flax import nnx

    # Under `jit`, NNX takes a bare array attribute for a static setting, and the tracer would leak.
    for _, layer in nnx.iter_modules(module):
        for name, value in list(vars(layer).items()):
            if isinstance(value, jax.Array):
                setattr(layer, name, nnx.data(value))

    # NNX changes variables in place and raises nothing, so look for a change in a trial call.
    trial = nnx.clone(module)
    state = nnx.state(trial, nnx.Not(nnx.Param))
    before = jax.tree.leaves(state)
    trial(x)
    if any(old is not new for old, new in zip(before, jax.tree.leaves(state), strict=True)):
        raise InputError(IMPURE)

    graph, *states = nnx.split(module, nnx.Param, nnx.RngState, ...)
    params, rngs, constants = map(nnx.to_pure_dict, states)
    unused_rngs = jax.tree.map(lambda _: None, rngs)
    return FlaxModule(
        params, constants, x.shape, lambda p, c, x: nnx.merge(graph, p, unused_rngs, c)(x)
    )


def _from_linen(module: Any, x: Float[Array, "..."], key: PRNGKeyArray) -> FlaxModule:
    from flax import errors

    try:
        variables = dict(module.init(key, x))
        module.apply(variables, x)
    except (errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
        raise InputError(IMPURE) from error
    params = variables.pop("params", {})
    return FlaxModule(
        params, variables, x.shape, lambda p, c, x: module.apply({"params": p, **c}, x)
    )


def _one_array(inputs: Inputs) -> Float[Array, "rows ..."]:
    """A lone image as it is, or else the vector followed by every image's pixels."""
    images = [image.astype(jnp.float32) / 255 for image in inputs.images]
    if len(images) == 1 and inputs.vector.shape[-1] == 0:
        return images[0]
    parts = inputs.vector, *(jax.lax.collapse(image, 1) for image in images)
    return jnp.concatenate([x for x in parts if x.shape[-1]], axis=-1)
