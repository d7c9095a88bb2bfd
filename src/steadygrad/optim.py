"""Minibatch gradient descent, and the state of a network that it trains."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.compiling import reverse_mode_only
from steadygrad.randomness import split
from steadygrad.schedules import OptaxSchedule, Scalar

Vector = Float[Array, " weights"]
# From a network and some rows, to each row's loss and any other numbers to add up.
Loss = Callable[[Any, Any], tuple[Float[Array, " rows"], Any]]

OPTIMIZERS = {
    "adam": optax.scale_by_adam(),
    "rmsprop": optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "sgd": optax.identity(),
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrainState[Module]:
    """A network's weights as one vector, so that an optimiser step is a few operations."""

    weights: Vector
    optimizer_state: optax.OptState
    unravel: Callable[[Vector], Any] = field(metadata={"static": True})
    skeleton: Any = field(metadata={"static": True})

    @classmethod
    def create(cls, module: Module) -> TrainState[Module]:
        """With no optimiser, for taking gradients."""
        arrays, skeleton = eqx.partition(module, eqx.is_inexact_array)
        weights, unravel = ravel_pytree(arrays)
        return cls(weights, None, unravel, skeleton)

    @property
    def module(self) -> Module:
        return self.at(self.weights)

    def at(self, weights: Vector) -> Module:
        """The network with other weights."""
        return eqx.combine(self.unravel(weights), self.skeleton)

    def with_params(self, module: Module) -> Self:
        return replace(self, weights=ravel_pytree(eqx.filter(module, eqx.is_inexact_array))[0])

    def gradient(self, loss: Loss, samples: Samples) -> tuple[Vector, tuple[Scalar, Any]]:
        """The gradient of the loss, and the loss with its other numbers, summed over samples."""

        def total(weights: Vector, rows: Any, keep: Float[Array, " rows"]) -> tuple[Array, Any]:
            sums = jax.tree.map(lambda x: (x * keep).sum(), loss(self.at(weights), rows))
            return sums[0], sums

        with reverse_mode_only(True):
            return samples.accumulate(
                lambda rows, keep: jax.grad(total, has_aux=True)(self.weights, rows, keep)
            )


class MinibatchSGD(eqx.Module):
    """`epochs` passes over a batch, each in freshly shuffled `minibatches`.

    `optimizer` is one of OPTIMIZERS or an Optax optimiser, which has its own `lr` and `decay`.
    """

    lr: Any = 1e-3
    epochs: int = eqx.field(default=1, static=True)
    minibatches: int = eqx.field(default=1, static=True)
    optimizer: Any = eqx.field(default="adam", static=True)
    max_grad_norm: Scalar | None = None
    decay: Any = None  # of the weights, as in AdamW

    def __post_init__(self) -> None:
        if callable(self.lr):
            self.lr = OptaxSchedule(self.lr)

    def init[Module](self, module: Module) -> TrainState[Module]:
        model = TrainState.create(module)
        if not isinstance(self.optimizer, str):
            return replace(model, optimizer_state=self.optimizer.init(model.unravel(model.weights)))
        state = OPTIMIZERS[self.optimizer].init(model.weights)
        counted = isinstance(self.lr, OptaxSchedule)
        return replace(model, optimizer_state=(state, jnp.int32(0)) if counted else state)

    def learning_rate(self, model: TrainState) -> Scalar | None:
        """That of the next step, unless it is an Optax optimiser's own."""
        if not isinstance(self.optimizer, str):
            return None
        counted = isinstance(self.lr, OptaxSchedule)
        return self.lr.function(model.optimizer_state[1]) if counted else self.lr

    def step[Module](
        self, model: TrainState[Module], loss: Loss, minibatch: Samples, divisor: Any = None
    ) -> tuple[TrainState[Module], Any, Scalar]:
        """One step on the loss's sum over `divisor`, or its mean.

        It also returns the loss's other sums, and the gradient's norm before clipping.
        """
        divisor = minibatch.size if divisor is None else divisor

        def differentiate(weights: Vector) -> tuple[Vector, Scalar, Any]:
            gradient, (value, sums) = replace(model, weights=weights).gradient(loss, minibatch)
            return gradient / divisor, value / divisor, sums

        gradient, value, sums = differentiate(model.weights)
        clipped, norm = gradient, jnp.linalg.norm(gradient)
        if self.max_grad_norm is not None:
            clipped *= jnp.minimum(1, self.max_grad_norm / norm)
        if isinstance(self.optimizer, str):
            change, state = self._named_update(model, clipped)
        else:
            tree, value_fn = model.unravel, _value_function(differentiate)
            extra = {"value": value, "grad": tree(gradient), "value_fn": value_fn}
            changes, state = self.optimizer.update(
                tree(clipped),
                model.optimizer_state,
                tree(model.weights),
                **({} if type(self.optimizer) is optax.GradientTransformation else extra),
            )
            change = ravel_pytree(changes)[0]
        return replace(model, weights=model.weights + change, optimizer_state=state), sums, norm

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

    def minimize[Module](
        self,
        loss: Callable[[Module, Any], Float[Array, " rows"]],
        model: TrainState[Module],
        samples: Samples,
        key: PRNGKeyArray,
    ) -> TrainState[Module]:
        """Lower the mean of a loss over the samples."""

        def step(model: TrainState[Module], minibatch: Samples) -> TrainState[Module]:
            return self.step(model, lambda module, rows: (loss(module, rows), None), minibatch)[0]

        return self.run(step, model, samples, key)

    def _named_update(self, model: TrainState, gradient: Vector) -> tuple[Vector, Any]:
        stored: Any = model.optimizer_state
        state, count = stored if isinstance(self.lr, OptaxSchedule) else (stored, None)
        direction, state = OPTIMIZERS[self.optimizer].update(gradient, state)
        if self.decay is not None:
            direction += self.decay * model.weights
        change = -(self.learning_rate(model) * direction)
        return change, state if count is None else (state, count + 1)


def _value_function(differentiate: Callable[[Vector], Any]) -> Callable[[Any], Scalar]:
    """The loss for a line search. JAX cannot differentiate our loop over the rows by itself."""
    value = jax.custom_jvp(lambda weights: differentiate(weights)[1])

    @value.defjvp
    def value_and_tangent(primals: tuple[Vector], tangents: tuple[Vector]) -> tuple[Any, Any]:
        gradient, value, _ = differentiate(*primals)
        return value, gradient @ tangents[0]

    return lambda params: value(ravel_pytree(params)[0])
