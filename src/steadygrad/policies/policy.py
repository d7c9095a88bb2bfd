"""A trained policy, as its user calls it: raw observations in, legal actions out."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steadygrad.errors import InputError
from steadygrad.policies.actions import draw_noise
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.policies.observations import from_origins
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.parts import FLOAT32_MAX


def _command(agent: Flat[Agent], observation: Any, mask: Any, noise: Any) -> tuple[Array, ...]:
    if noise is None:
        noise = jnp.zeros((len(observation[0]), agent.tree.actor.task.noise_size), jnp.float32)
    return agent.tree.decide(observation, mask, noise).command


_shared_command = jax.jit(_command)


@jax.jit
def _value(flat: Flat[Agent], observation: Any) -> Float[Array, " rows"]:
    agent = flat.tree
    return agent.value(agent.encode(observation)) * agent.normalizers.reward_unit


@jax.jit
def _probabilities(flat: Flat[Agent], observation: Any, mask: Any) -> Float[Array, "rows c o"]:
    agent = flat.tree
    legal = agent.actor.task.legal(observation, mask)
    return agent.actor(agent.encode(observation), legal).probabilities


class Policy:
    """Each method takes one observation, or a batch with one more leading axis.

    The normalisers are part of the policy, and are frozen.
    """

    def __init__(self, agent: Agent, seed: int | None = None) -> None:
        self.agent, self.task = agent, agent.actor.task
        self._flat = jax.device_put(Flat.from_tree(agent))
        # Compiling the weights in halves the time of a call, and `act` is called again and again.
        self._own_command = jax.jit(partial(_command, self._flat))
        self._origins = jax.device_get(agent.normalizers.origins)
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, greedy: bool = False, mask: Any = None) -> Any:
        """A member of the action space: a sample or, if greedy, the most likely."""
        rows, single = self._rows(observation)
        noise = self._noise(rows, None if greedy else self._rng)
        command = self._own_command(rows, self._mask(mask, rows, single), noise)
        arrays = [np.asarray(part) for part in command]
        return self.task.actions.join([array[0] for array in arrays] if single else arrays)

    def value(self, observation: Any) -> float | Float[np.ndarray, " rows"]:
        """The critic's estimate of the discounted return, in the environment's units."""
        if self.agent.critic is None:
            raise InputError("This policy was trained without a critic, so it has no value.")
        rows, single = self._rows(observation)
        values = np.array(_value(self._flat, rows))
        return float(values[0]) if single else values

    def probabilities(self, observation: Any, mask: Any = None) -> Any:
        """The probability of each option, lowest first. Several choices give a list of those."""
        if not self.task.choices:
            raise InputError("The actions are continuous, so they have no probabilities.")
        rows, single = self._rows(observation)
        table = np.array(_probabilities(self._flat, rows, self._mask(mask, rows, single)))
        table = table[0] if single else table
        each = [table[..., choice, :size] for choice, size in enumerate(self.task.choices)]
        return each[0] if len(each) == 1 else each

    def commands(self, rows: Arrays, mask: Any, rng: np.random.Generator | None) -> Arrays:
        """`act` on the arrays that a simulator gives and takes. Without an `rng` it is greedy."""
        rows = from_origins(self.task.observations, self._origins, rows)
        command = _shared_command(self._flat, rows, mask, self._noise(rows, rng))
        return tuple(map(np.asarray, command))

    def _noise(self, rows: Arrays, rng: np.random.Generator | None) -> Any:
        return None if rng is None else draw_noise(self.task, rng, len(rows[0]))

    def _rows(self, observation: Any) -> tuple[Arrays, bool]:
        layout = self.task.observations
        first = layout.parts[0]
        try:
            single = np.ndim(first.pick(observation)) <= len(first.shape)
        except ValueError:  # it is ragged or lacks a part, which `split` puts into words
            single = True
        try:
            arrays = layout.split(observation, batch_ndim=0 if single else 1)
        except InputError as error:
            raise InputError(f"The observation does not fit this policy: {error}") from None
        if not all((abs(x) <= FLOAT32_MAX).all() for x in arrays if x.dtype.kind == "f"):
            raise InputError("The observation holds NaN or infinity.")
        rows = tuple(array[None] for array in arrays) if single else arrays
        return from_origins(layout, self._origins, rows), single

    def _mask(self, mask: Any, rows: Arrays, single: bool) -> Any:
        task = self.task
        if mask is None and task.masked:
            raise InputError("This policy was trained with action masks. Pass mask=.")
        if mask is not None:
            mask = task.actions.read_mask(mask, batch_ndim=0 if single else 1)
            mask = mask[None] if single else mask
            if len(mask) != len(rows[0]):
                raise InputError(f"There are {len(rows[0])} observations but {len(mask)} masks.")
        if task.mask_parts and not task.actions.leaves_a_choice(task.legal(rows, mask)):  # type: ignore[arg-type]
            raise InputError("The observation's action mask leaves no legal action.")
        return mask
