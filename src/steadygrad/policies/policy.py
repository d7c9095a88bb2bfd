"""A trained policy, as its user calls it: raw observations in, legal actions out."""

import os
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.errors import InputError
from steadygrad.policies.actions import draw_noise
from steadygrad.policies.agent import Agent, Architecture, Decision
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.flat import Flat
from steadygrad.policies.memory import forgotten, step
from steadygrad.policies.observations import from_origins
from steadygrad.policies.policy_file import save_policy
from steadygrad.rollout import Action
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.parts import FLOAT32_MAX
from steadygrad.spaces.task import Task
from steadygrad.storage.files import writing


def _decide(
    agent: Flat[Agent], observation: Any, mask: Any, noise: Any, memory: Any = None
) -> Decision:
    if noise is None:
        noise = jnp.zeros((len(observation[0]), agent.tree.actor.task.noise_size), jnp.float32)
    return agent.tree.decide(observation, mask, noise, memory)


def _command(*arguments: Any) -> tuple[tuple[Array, ...], Any]:
    decision = _decide(*arguments)
    return decision.command, decision.memory


_shared_decide, _shared_command = jax.jit(_decide), jax.jit(_command)


@jax.jit
def _value(flat: Flat[Agent], observation: Any, memory: Any) -> tuple[Float[Array, " rows"], Any]:
    """The value, and the critic's next memory."""
    agent = flat.tree
    outputs, memory = step(agent.critic, agent.encode(observation), memory)
    return outputs[:, -1] * agent.normalizers.reward_unit, memory


@jax.tree_util.register_pytree_node_class
class Policy:
    """Each method takes one observation, or a batch with one more leading axis.

    The normalisers are part of the policy, and are frozen. It is a pytree, and its methods work
    under `jit`, `vmap`, `grad` and `jvp`, where they check shapes but not values.

    If it has a memory, `act` adds to that until `reset`, and the other methods only read it.
    """

    run: Path | None = None  # the folder that it came from, which says what it was trained on

    _memory: Any = None  # the actor's
    _critic_memory: Any = None

    def __init__(
        self, agent: Agent, architecture: Architecture | None = None, seed: int | None = None
    ) -> None:
        self._architecture = architecture
        self._flat, self._rng = jax.device_put(Flat.from_tree(agent)), np.random.default_rng(seed)

    @cached_property
    def agent(self) -> Agent:
        return self._flat.tree

    @cached_property
    def task(self) -> Task:
        return self.agent.actor.task

    @cached_property
    def memory_size(self) -> int:
        """How many numbers it carries from one step to the next."""
        return self.agent.memory_size

    def act(
        self,
        observation: Any,
        greedy: bool = False,
        mask: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> Any:
        """A member of the action space: a sample or, if greedy, the most likely.

        With a `key`, the sample is a pure function of it.
        """
        if key is not None or self._is_traced(observation, mask):
            if key is None and not greedy:
                raise InputError("Under a JAX transformation, act needs a key or greedy=True.")
            if self.memory_size:
                raise InputError("This policy has a memory. For a pure function, use `sample`.")
            return self.sample(observation, None if greedy else key, mask)[0]
        rows, mask, single = self._read(observation, mask)
        noise = self._noise(rows, None if greedy else self._rng)
        command, self._memory = self._own_command(rows, mask, noise, self._remembered(rows))
        if self._memory is not None and self.agent.critic is not None:
            _, self._critic_memory = _value(self._flat, rows, self._critic_memory)
        arrays = [np.asarray(part) for part in command]
        return self.task.actions.join([array[0] for array in arrays] if single else arrays)

    def reset(self, rows: Any = None) -> None:
        """Forget everything, as an episode begins. For a batch, `rows` may mark where one does."""
        if rows is None or self._memory is None:
            self._memory = self._critic_memory = None
            return
        if (first := np.asarray(rows)).dtype != bool or first.shape != (len(self._memory),):
            raise InputError(f"rows must be {len(self._memory)} booleans, one for each episode.")
        self._memory, self._critic_memory = (
            forgotten(m, first) for m in (self._memory, self._critic_memory)
        )

    def sample(
        self, observation: Any, key: PRNGKeyArray | None, mask: Any = None, memory: Any = None
    ) -> tuple[Any, Action, Any]:
        """An action for the environment, the sample behind it, and the next memory, if any.

        It is a pure function. Without a key it is greedy, and without a memory an episode begins.
        """
        rows, mask, single = self._read(observation, mask)
        if key is not None and not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(key)
        noise = None if key is None else draw_noise(self.task, key, len(rows[0]))
        memory = memory[None] if single and memory is not None else memory
        command, action, *_, memory = _shared_decide(self._flat, rows, mask, noise, memory)
        return _unbatched((self.task.actions.nest(command), action, memory), single)

    def distribution(self, observation: Any, mask: Any = None) -> Distribution:
        """The distribution of the action before it is rescaled and clipped."""
        rows, mask, single = self._read(observation, mask)
        return _unbatched(self._distribution(rows, mask), single)

    def value(self, observation: Any) -> Any:
        """The critic's estimate of the discounted return, in the environment's units."""
        if self.agent.critic is None:
            raise InputError("This policy was trained without a critic, so it has no value.")
        rows, single = self._rows(observation)
        self._remembered(rows)
        values, _ = _value(self._flat, rows, self._critic_memory)
        if self._is_traced(values):
            return _unbatched(values, single)
        return float(np.asarray(values)[0]) if single else np.array(values)

    def probabilities(self, observation: Any, mask: Any = None) -> Any:
        """The probability of each option, lowest first. Several choices give a list of those."""
        if not self.task.choices:
            raise InputError("The actions are continuous, so they have no probabilities.")
        rows, mask, single = self._read(observation, mask)
        logs = self._distribution(rows, mask).log_probabilities
        table = _unbatched((jnp if self._is_traced(logs) else np).exp(logs), single)
        each = [table[..., choice, :size] for choice, size in enumerate(self.task.choices)]
        return each[0] if len(each) == 1 else each

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write FILE.safetensors, which `load`, `eval`, `watch` and `export` open."""
        if (file := Path(path).expanduser()).suffix.lower() != ".safetensors":
            raise InputError(f"A policy is saved as FILE.safetensors, not {path}.")
        assert self._architecture
        with writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        save_policy(file, self.agent, self._architecture)
        return file

    def commands(
        self, rows: Arrays, mask: Any, rng: np.random.Generator | None, memory: Any
    ) -> tuple[Arrays, Any]:
        """`act` on the arrays that a simulator gives and takes. Without an `rng` it is greedy."""
        rows = from_origins(self.task.observations, self._origins, rows)
        command, memory = _shared_command(self._flat, rows, mask, self._noise(rows, rng), memory)
        return tuple(map(np.asarray, command)), memory

    def tree_flatten(self) -> tuple[tuple[Flat[Agent]], Architecture | None]:
        return (self._flat,), self._architecture

    @classmethod
    def tree_unflatten(
        cls, architecture: Architecture | None, children: tuple[Flat[Agent]]
    ) -> Self:
        policy = object.__new__(cls)
        policy._flat, policy._rng = children[0], np.random.default_rng()
        policy._architecture = architecture
        return policy

    @cached_property
    def _own_command(self) -> Any:
        # Compiling the weights in halves the time of a call, and `act` is called again and again.
        return jax.jit(partial(_command, self._flat))

    @cached_property
    def _origins(self) -> Any:
        origins = self.agent.normalizers.origins
        return origins if self._has_traced_weights else jax.device_get(origins)

    @cached_property
    def _has_traced_weights(self) -> bool:
        return any(isinstance(array, jax.core.Tracer) for array in self._flat.arrays)

    def _remembered(self, rows: Arrays) -> Any:
        if self._memory is not None and len(self._memory) != len(rows[0]):
            raise InputError(
                f"This policy remembers {len(self._memory)} episodes, and was given "
                f"{len(rows[0])} observations. Call reset() first."
            )
        return self._memory

    def _distribution(self, rows: Arrays, mask: Any) -> Distribution:
        return _shared_decide(self._flat, rows, mask, None, self._remembered(rows)).policy

    def _is_traced(self, *values: Any) -> bool:
        leaves = jax.tree.leaves(values)
        return self._has_traced_weights or any(isinstance(x, jax.core.Tracer) for x in leaves)

    def _noise(self, rows: Arrays, rng: np.random.Generator | None) -> Any:
        return None if rng is None else draw_noise(self.task, rng, len(rows[0]))

    def _rows(self, observation: Any) -> tuple[Any, bool]:
        """The observation as a batch, and whether it was a single one."""
        layout = self.task.observations
        first = layout.parts[0]
        try:
            single = np.ndim(first.pick(observation)) <= len(first.shape)
        except ValueError:  # it is ragged or lacks a part, which `split` puts into words
            single = True
        arrays: Any
        if self._is_traced(observation):
            arrays = list(map(jnp.asarray, layout.leaves(observation)))
            for part, array in zip(layout.parts, arrays, strict=True):
                if array.shape[0 if single else 1 :] != part.shape:
                    raise InputError(f"The observation has shape {array.shape}, not {part.shape}.")
        else:
            try:
                arrays = layout.split(observation, batch_ndim=0 if single else 1)
            except InputError as error:
                raise InputError(f"The observation does not fit this policy: {error}") from None
            if not all((abs(x) <= FLOAT32_MAX).all() for x in arrays if x.dtype.kind == "f"):
                raise InputError("The observation holds NaN or infinity.")
        rows = [array[None] for array in arrays] if single else arrays
        return from_origins(layout, self._origins, rows), single

    def _read(self, observation: Any, mask: Any) -> tuple[Any, Any, bool]:
        task, (rows, single) = self.task, self._rows(observation)
        if mask is None and task.masked:
            raise InputError("This policy was trained with action masks. Pass mask=.")
        if mask is not None and self._is_traced(mask):
            return rows, jnp.asarray(mask, bool).reshape(len(rows[0]), -1), single
        if mask is not None:
            mask = task.actions.read_mask(mask, batch_ndim=0 if single else 1)
            mask = mask[None] if single else mask
            if len(mask) != len(rows[0]):
                raise InputError(f"There are {len(rows[0])} observations but {len(mask)} masks.")
        checked = task.mask_parts and not self._is_traced(rows)
        if checked and not task.actions.leaves_a_choice(task.legal(rows, mask)):  # type: ignore[arg-type]
            raise InputError("The observation's action mask leaves no legal action.")
        return rows, mask, single


def _unbatched(tree: Any, single: bool) -> Any:
    return jax.tree.map(lambda rows: rows[0], tree) if single else tree
