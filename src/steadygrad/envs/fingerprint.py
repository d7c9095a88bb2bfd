"""Hashes of the user's environment, to notice when it changes between two commands."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from steadygrad.envs.source import EnvSource
from steadygrad.user_code.credentials import is_credential
from steadygrad.user_code.fingerprints import fingerprints, names_a_file
from steadygrad.user_code.loading import load_object


class Fingerprint:
    """Hashes the environment's code and data before it first runs, and again in `finish`."""

    def __init__(self, env: Any, source: EnvSource) -> None:
        self._source = source
        self._roots = {f"env_args.{name}": value for name, value in source.args.items()}
        if not source.id:
            self._roots["the environment"] = _definition(env)
        self._before = fingerprints(self._roots)

    def finish(self, behaviour: Sequence[str]) -> dict[str, str] | None:
        """Return the hashes, or None for a stock id with plain arguments."""
        args = self._source.args
        # What looks like a credential is not stored, so nothing shows that it is the same.
        if self._source.id and all(map(_is_plain, args.values())) and not is_credential("", args):
            return None
        # What changed as the environment ran is its state, not an input.
        inputs = {k: v for k, v in fingerprints(self._roots).items() if self._before.get(k, v) == v}
        for number, digest in enumerate(behaviour, 1):
            inputs[f"what the environment does in trial {number}"] = digest
        return inputs


def _definition(env: Any) -> Any:
    """Return the class, function or registration that the user named."""
    if not isinstance(env, str):
        return env
    name = env.rpartition(":")[2]
    if name not in gym.registry:
        return load_object(env)
    spec = gym.registry[name]
    with suppress(Exception):  # making the environment will report the error
        return spec, load_env_creator(spec.entry_point)  # type: ignore[arg-type]
    return spec


def _is_plain(value: Any) -> bool:
    """Whether an argument holds only numbers and text that names no file."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | None) or (type(value) is str and not names_a_file(value))
