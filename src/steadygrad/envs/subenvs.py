"""Reaching inside a Gymnasium environment: its wrappers, and a vector one's sub-environments."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper from the outside in, and then the environment itself."""
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def map_subenvs[T](function: Callable[[gym.Env], T], env: Any) -> list[T]:
    """Return `function(subenv)` for each sub-environment, computed in the process that holds it.

    Only sync and async vector environments have sub-environments; any other gives an empty list.
    The function and its results must be picklable.
    """
    if isinstance(env, SyncVectorEnv):
        return [function(subenv) for subenv in env.envs]
    if isinstance(env, AsyncVectorEnv):
        env.set_attr("steadygrad_apply", _apply_in_worker)
        return list(env.call("steadygrad_apply", function))
    return []


def _apply_in_worker[T](function: Callable[[gym.Env], T]) -> T:
    # Gymnasium's worker calls an attribute without passing the environment, so take it from the
    # worker's frame. Making it again from `env_fns` would lose what the user has set on it since.
    variables = sys._getframe(1).f_locals.values()
    return function(next(value for value in variables if isinstance(value, gym.Env)))
