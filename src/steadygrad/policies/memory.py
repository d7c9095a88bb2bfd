"""Networks that remember: through a recurrent cell, or by keeping the last few observations.

A memory is one vector of floats for each row, and is all zeros at the start of an episode.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from steadygrad.errors import InputError
from steadygrad.policies.kernels import matmul
from steadygrad.policies.layers import ACTIVATIONS, Dense, initial_weights
from steadygrad.policies.observations import Inputs
from steadygrad.randomness import split
from steadygrad.rollout import Memory

Rows = Float[Array, "rows features"]
Outputs = Float[Array, "rows outputs"]


class GRU(eqx.Module):
    """The gated recurrent unit of Cho et al. (2014), with the reset gate after the product."""

    project: Dense  # the part that needs no memory, so a whole sequence's is one product
    weight: Float[Array, "size gates"]

    def __init__(self, inputs: int, size: int, key: PRNGKeyArray) -> None:
        keys = split(key)
        self.project = Dense(inputs, 3 * size, 1.0, keys[0])
        self.weight = initial_weights(keys[1], (size, 3 * size), 1.0)

    def __call__(self, projected: Rows, h: Rows) -> tuple[Rows, Rows]:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = (
            jnp.split(x, 3, 1) for x in (projected, matmul(h, self.weight))
        )
        reset, update = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
        h = update * h + (1 - update) * jnp.tanh(x_n + reset * h_n)
        return h, h


class LSTM(eqx.Module):
    """The cell of Hochreiter and Schmidhuber (1997). Its memory is h and then c."""

    project: Dense
    weight: Float[Array, "size gates"]

    def __init__(self, inputs: int, size: int, key: PRNGKeyArray) -> None:
        keys = split(key)
        self.project = Dense(inputs, 4 * size, 1.0, keys[0])
        self.weight = initial_weights(keys[1], (size, 4 * size), 1.0)

    def __call__(self, projected: Rows, state: Rows) -> tuple[Rows, Rows]:
        h, c = jnp.split(state, 2, 1)
        i, f, g, o = jnp.split(projected + matmul(h, self.weight), 4, 1)
        # The 1 makes a new cell keep most of what it holds (Gers et al. 2000).
        c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return h, jnp.concatenate([h, c], 1)


class UserCell(eqx.Module):
    """Applies a user's cell, from one input and its state to the next state, to each row."""

    module: Callable[[Array, Array], Array]

    def __init__(
        self, factory: Callable[..., Any], inputs: int, size: int, key: PRNGKeyArray
    ) -> None:
        self.module = factory(inputs, size, key=key)
        after = jax.eval_shape(lambda: self.module(jnp.zeros(inputs), jnp.zeros(size)))
        if getattr(after, "shape", None) != (size,):
            raise InputError(f"The cell must return its next state: one vector of {size} numbers.")

    def project(self, x: Rows) -> Rows:
        return x

    def __call__(self, x: Rows, state: Rows) -> tuple[Rows, Rows]:
        state = jax.vmap(self.module)(x, state)
        return state, state


CELLS = {"gru": GRU, "lstm": LSTM}


class Recurrent(eqx.Module):
    """The first hidden layer feeds a cell, and the other layers read both."""

    encoder: Callable[[Inputs], Outputs]
    cell: GRU | LSTM | UserCell
    decoder: Callable[[Inputs], Outputs]
    activation: str = eqx.field(static=True)
    memory_size: int = eqx.field(static=True)

    def __call__(self, inputs: Inputs) -> Outputs:
        return self.step(inputs)[0]

    def step(self, inputs: Inputs) -> tuple[Outputs, Rows]:
        """The outputs, and the memory after each row or else after each sequence."""
        memory = inputs.memory
        assert memory is not None
        x = ACTIVATIONS[self.activation](self.encoder(inputs._replace(memory=None)))
        projected = self.cell.project(x)
        if memory.length == 1:
            recalled, state = self.cell(projected, memory.state)
        else:
            recalled, state = self._unroll(projected, memory)
        return self.decoder(Inputs(jnp.concatenate([x, recalled], 1), ())), state

    def _unroll(self, projected: Rows, memory: Memory) -> tuple[Rows, Rows]:
        def advance(state: Rows, row: tuple[Rows, Bool[Array, " rows"]]) -> tuple[Rows, Rows]:
            recalled, state = self.cell(row[0], forgotten(state, row[1]))
            return state, recalled

        steps = jax.tree.map(
            lambda x: x.reshape(memory.length, -1, *x.shape[1:]), (projected, memory.first)
        )
        state, recalled = jax.lax.scan(advance, memory.state[: steps[0].shape[1]], steps)
        return recalled.reshape(len(projected), -1), state


class FrameStack(eqx.Module):
    """A network that reads the latest inputs beside the ones before, newest first."""

    network: Callable[[Inputs], Outputs]
    memory_size: int = eqx.field(static=True)

    def __call__(self, inputs: Inputs) -> Outputs:
        return self.step(inputs)[0]

    def step(self, inputs: Inputs) -> tuple[Outputs, Rows]:
        assert inputs.memory is not None
        stacked, state = stack_frames(inputs, inputs.memory.state)
        return self.network(stacked), state


def memory_size(network: Any) -> int:
    return network.memory_size if isinstance(network, Recurrent | FrameStack) else 0


def blank_memory(size: int, rows: int) -> Any:
    """That of an episode's start, or None for a network that has no memory."""
    return np.zeros((rows, size), np.float32) if size else None


def step(network: Any, inputs: Inputs, state: Rows | None) -> tuple[Outputs, Rows | None]:
    """Any network's outputs, and its next memory. Without a `state`, an episode begins."""
    if not (size := memory_size(network)):
        return network(inputs), None
    if state is None:
        state = jnp.zeros((inputs.vector.shape[0], size), jnp.float32)
    return network.step(inputs._replace(memory=Memory(state)))


def frame_size(inputs: Inputs) -> int:
    return sum(math.prod(part.shape[1:]) for part in (inputs.vector, *inputs.images))


def stack_frames(inputs: Inputs, earlier: Rows) -> tuple[Inputs, Rows]:
    """The inputs with those before them as more features and channels, and the next memory."""
    frames = earlier.shape[1] // frame_size(inputs)
    stacked, kept, start = [], [], 0
    for part in (inputs.vector, *inputs.images):
        rows, *shape, last = part.shape
        size = frames * math.prod(part.shape[1:])
        if size:
            before = earlier[:, start : start + size].reshape(rows, *shape, frames * last)
            both = jnp.concatenate([part.astype(jnp.float32), before], -1)
            kept.append(both[..., :-last].reshape(rows, size))
        stacked.append(both.astype(part.dtype) if size else part)
        start += size
    return Inputs(stacked[0], tuple(stacked[1:])), jnp.concatenate(kept, 1)


def forgotten(state: Any, first: Any) -> Any:
    """The memory, emptied in the rows where an episode begins."""
    return state if state is None else jnp.where(first[..., None], 0, state)


def unroll(
    network: Recurrent | FrameStack, inputs: Inputs, first: Bool[Array, "time envs"], start: Rows
) -> tuple[Float[Array, "time envs outputs"], Float[Array, "time envs size"]]:
    """Run through [time, envs] inputs. Returns the outputs, and the memory that met each step."""

    def advance(state: Rows, row: tuple[Inputs, Array]) -> tuple[Rows, tuple[Outputs, Rows]]:
        state = forgotten(state, row[1])
        outputs, after = network.step(row[0]._replace(memory=Memory(state)))
        return after, (outputs, state)

    return jax.lax.scan(advance, start, (inputs._replace(memory=None), first))[1]
