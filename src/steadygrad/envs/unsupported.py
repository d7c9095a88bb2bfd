"""Wrappers and environments that would run, but give wrong results."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import vector as vector_wrappers

from steadygrad.envs.subenvs import layers, map_subenvs

_NORMALIZING_WRAPPERS = (
    gym.wrappers.NormalizeObservation,
    gym.wrappers.NormalizeReward,
    vector_wrappers.NormalizeObservation,
    vector_wrappers.NormalizeReward,
)


def why_unsupported(env: Any) -> str | None:
    """Return the reason to refuse an environment, worded to follow its name, or None."""
    *wrappers, core = layers(env)
    if normalizers := [name for name in map(_normalizer_name, wrappers) if name]:
        return (
            f"is wrapped in {' and '.join(normalizers)}. Remove Gymnasium's Normalize wrappers: "
            "steadygrad normalises observations and rewards itself, and stores the statistics "
            "with the policy. Under them, scores would be in the wrong units, and the policy "
            "would be wrong on raw observations."
        )
    if any(base.__module__.startswith("envpool.") for base in type(core).__mro__):
        return (
            "makes an EnvPool, which ignores the seed given to reset, so every seed would play "
            "the same episodes. Give the task's Gymnasium id instead, with --backend envpool, or "
            "for Atari an id such as ALE/Pong-v5."
        )
    return next(filter(None, map_subenvs(why_unsupported, core)), None)


def _normalizer_name(layer: Any) -> str | None:
    name = type(layer).__name__
    for wrapper in _NORMALIZING_WRAPPERS:
        if isinstance(layer, wrapper):
            return name if name == wrapper.__name__ else f"{name} (a {wrapper.__name__})"
    return None
