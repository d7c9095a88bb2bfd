"""The interface of an environment written in JAX, its checks, and a Gymnasium adapter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from steadygrad.compiling import UNDEFINED
from steadygrad.envs.info import SUCCESS, InfoKeys, entries
from steadygrad.errors import InputError
from steadygrad.randomness import as_key, is_key
from steadygrad.rollout import Rollout
from steadygrad.spaces.layout import Layout
from steadygrad.spaces.task import Task
from steadygrad.user_code.loading import cannot_compile

Reward = Float[Array, ""] | float
Flag = Bool[Array, ""] | bool
Info = dict[str, Float[Array, ""]]
Transition = tuple[Any, Reward, Flag] | tuple[Any, Reward, Flag, dict[str, Any]]


class CompiledEnv(ABC):
    """A single environment as pure JAX functions of a state, which is any pytree."""

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None = None  # an episode is truncated after this many steps

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """Return the first state of an episode."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: PRNGKeyArray) -> Transition:
        """Return the next state, the reward, whether the episode has terminated, and any info."""

    def observe(self, state: Any) -> Any:
        """Return what the policy sees: a member of the observation space."""
        return state

    def action_mask(self, state: Any) -> Bool[Array, " options"] | None:
        """Return which discrete options are legal, or None if all always are."""
        return None


def take_step(
    env: CompiledEnv, state: Any, action: Any, key: PRNGKeyArray
) -> tuple[Any, Any, Any, Info]:
    """Step, and return the single numbers of any info as well, by their dotted keys."""
    after, reward, terminated, *rest = env.step(state, action, key)
    if rest and not (len(rest) == 1 and isinstance(rest[0], Mapping)):
        raise InputError("step must return (state, reward, terminated), and then perhaps a dict.")
    info = {
        name: jnp.asarray(value, jnp.float32).reshape(())
        for name, value in entries(rest[0] if rest else {})
        if eqx.is_array_like(value) and not is_key(value) and jnp.size(value) == 1
    }
    return after, reward, terminated, info


def info_table(rollout: Rollout, keys: InfoKeys) -> Float[Array, "time envs keys"] | None:
    """The asked numbers of a rollout and then success, or None if there are none."""
    if not keys and SUCCESS.key not in rollout.info:
        return None
    success = jnp.where(rollout.ended, rollout.info.get(SUCCESS.key, UNDEFINED), UNDEFINED)
    return jnp.stack([*(rollout.info[key.key] for key in keys), success], -1)


def read_task(env: CompiledEnv) -> Task:
    """Trace the environment, check that it keeps to its spaces, and return its task."""
    try:
        observations = Layout.from_space(env.observation_space, "observation")
        actions = Layout.from_space(env.action_space, "action")
        key = jax.eval_shape(as_key, np.zeros(2, np.uint32))
        action = actions.nest([np.zeros(part.shape, part.stored_dtype) for part in actions.parts])
        state = jax.eval_shape(env.reset, key)
        after, reward, terminated, _ = jax.eval_shape(partial(take_step, env), state, action, key)
        seen, mask = jax.eval_shape(lambda s: (env.observe(s), env.action_mask(s)), state)
    except InputError:
        raise
    except Exception as error:
        raise cannot_compile(type(env).__name__, error) from error

    def shapes(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.shape, tree)

    if shapes(after) != shapes(state):
        raise InputError(f"reset gives a state of shape {shapes(state)}, but step {shapes(after)}.")
    for name, leaf in (("reward", reward), ("terminated flag", terminated)):
        if getattr(leaf, "size", None) != 1:
            raise InputError(f"The {name} must be one number, but has shape {shapes(leaf)}.")
    for part, leaf in zip(observations.parts, observations.leaves(seen), strict=True):
        if shapes(leaf) != part.shape:
            raise InputError(f"The observation has shape {shapes(leaf)}, not {part.shape}.")
    if mask is not None and shapes(mask) != (actions.options,):
        raise InputError(f"The action mask has shape {shapes(mask)}, not ({actions.options},).")
    return Task(observations, actions, mask is not None, env.max_episode_steps)


class AsGymnasium(gym.Env):
    """A compiled environment behind Gymnasium's interface."""

    def __init__(self, env: CompiledEnv) -> None:
        self.compiled, self._task = env, read_task(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, *seen = _reset(_ByIdentity(self.compiled), self._key_bits())
        self._age = 0
        return self._report(*seen)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        layout = self._task.actions
        pairs = zip(layout.parts, layout.split(action), strict=True)
        action = layout.nest([array.astype(part.stored_dtype) for part, array in pairs])
        reward, terminated, numbers, self._state, *seen = _step(
            _ByIdentity(self.compiled), self._state, action, self._key_bits()
        )
        self._age += 1
        observation, info = self._report(*seen)
        info |= {key: float(value) for key, value in numbers.items()}
        truncated = self._age == self._task.time_limit and not terminated
        return observation, np.asarray(reward).item(), bool(terminated), truncated, info

    def _key_bits(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def _report(self, observation: Any, mask: Array | None) -> tuple[Any, dict[str, Any]]:
        layout = self._task.observations
        arrays = [
            np.array(leaf, part.dtype)[() if part.kind == "choice" else ...]
            for part, leaf in zip(layout.parts, layout.leaves(observation), strict=True)
        ]
        return layout.nest(arrays), {} if mask is None else {"action_mask": np.asarray(mask, bool)}


@jax.tree_util.register_static
class _ByIdentity:
    """Hashes an environment by identity, so that its adapters share their compiled code."""

    def __init__(self, env: CompiledEnv) -> None:
        self.env = env

    def __hash__(self) -> int:
        return id(self.env)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.env is other.env


@jax.jit
def _reset(static: _ByIdentity, bits: Array) -> tuple[Any, Any, Array | None]:
    state = static.env.reset(as_key(bits))
    return state, static.env.observe(state), static.env.action_mask(state)


@jax.jit
def _step(static: _ByIdentity, state: Any, action: Any, bits: Array) -> tuple[Any, ...]:
    env = static.env
    state, *outcome = take_step(env, state, action, as_key(bits))
    return *outcome, state, env.observe(state), env.action_mask(state)
