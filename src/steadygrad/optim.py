"""A network under training: its weights as one vector, and the optimiser that moves them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.randomness import split

Module = TypeVar("Module")
Scalar = Float[Array, ""] | float
Vector = Float[Array, " weights"]

DIRECTIONS = {
    "adam": optax.scale_by_adam(),
    "rmsprop": optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "sgd": optax.identity(),
}


@dataclass(frozen=True)
class Optimizer:
    """A named method with a learning rate, or a user's Optax optimiser, which has its own."""

    method: str | optax.GradientTransformation = "adam"
    learning_rate: Scalar = 1e-3
    max_grad_norm: Scalar | None = None
    weight_decay: Scalar | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainState(Generic[Module]):
    """One vector, not a tree, makes an optimiser step a few operations and a call a few arrays."""

    weights: Vector
    optimizer_state: optax.OptState
    unravel: Callable[[Vector], Any] = field(metadata={"static": True})
    skeleton: Any = field(metadata={"static": True})

    @classmethod
    def create(cls, module: Module, optimizer: Optimizer) -> "TrainState[Module]":
        arrays, skeleton = eqx.partition(module, eqx.is_inexact_array)
        weights, unravel = ravel_pytree(arrays)
        method = optimizer.method
        state = DIRECTIONS[method].init(weights) if isinstance(method, str) else method.init(arrays)
        return cls(weights, state, unravel, skeleton)

    @property
    def module(self) -> Module:
        return self.at(self.weights)

    def at(self, weights: Vector) -> Module:
        return eqx.combine(self.unravel(weights), self.skeleton)

    def with_params(self, module: Module) -> Self:
        return replace(self, weights=ravel_pytree(eqx.filter(module, eqx.is_inexact_array))[0])

    def gradient(
        self, loss: Callable[[Module, Any], tuple[Float[Array, " rows"], Any]], samples: Samples
    ) -> tuple[Vector, Any]:
        """Sums over the samples: the gradient of each row's loss, and each row's side values."""

        def total(weights: Vector, rows: Any, keep: Float[Array, " rows"]) -> tuple[Array, Any]:
            return jax.tree.map(lambda x: (x * keep).sum(), loss(self.at(weights), rows))

        return samples.accumulate(
            lambda rows, keep: jax.grad(total, has_aux=True)(self.weights, rows, keep)
        )

    def apply_gradient(self, gradient: Vector, optimizer: Optimizer) -> Self:
        if optimizer.max_grad_norm is not None:
            gradient *= jnp.minimum(1, optimizer.max_grad_norm / jnp.linalg.norm(gradient))
        if isinstance(optimizer.method, str):
            direction, state = DIRECTIONS[optimizer.method].update(gradient, self.optimizer_state)
            if optimizer.weight_decay is not None:
                direction += optimizer.weight_decay * self.weights
            change = -optimizer.learning_rate * direction
        else:
            changes, state = optimizer.method.update(
                self.unravel(gradient), self.optimizer_state, self.unravel(self.weights)
            )
            change = ravel_pytree(changes)[0]
        return replace(self, weights=self.weights + change, optimizer_state=state)


@dataclass(frozen=True)
class MinibatchSGD:
    """Passes of gradient descent over a batch, each in freshly shuffled minibatches."""

    optimizer: Optimizer
    epochs: int = 1
    minibatches: int = 1

    def run(
        self, step: Callable[[Any, Samples], Any], carry: Any, samples: Samples, key: PRNGKeyArray
    ) -> Any:
        """Fold `step(carry, minibatch)` over every minibatch of every epoch."""
        keys = split(key, self.epochs)

        def epoch(number: Array, carry: Any) -> Any:
            if self.minibatches == 1:
                return step(carry, samples)
            order = samples.shuffled(keys[number])
            return jax.lax.fori_loop(
                0, self.minibatches, lambda i, c: step(c, order.part(i, self.minibatches)), carry
            )

        return jax.lax.fori_loop(0, self.epochs, epoch, carry)

    def minimize(
        self,
        loss: Callable[[Module, Any], Float[Array, " rows"]],
        model: TrainState[Module],
        samples: Samples,
        key: PRNGKeyArray,
    ) -> TrainState[Module]:
        """Lower the mean of a loss over the samples."""

        def step(model: TrainState[Module], minibatch: Samples) -> TrainState[Module]:
            gradient, _ = model.gradient(lambda module, rows: (loss(module, rows), None), minibatch)
            return model.apply_gradient(gradient / minibatch.size, self.optimizer)

        return self.run(step, model, samples, key)
