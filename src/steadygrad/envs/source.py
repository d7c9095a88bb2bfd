"""Where an environment comes from: an id, a file, a module, a class or a factory."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from steadygrad.envs import registry
from steadygrad.envs.suites import mujoco_warnings
from steadygrad.envs.suites.atari import Atari, protocol
from steadygrad.envs.unsupported import why_unsupported
from steadygrad.errors import InputError, missing_extra
from steadygrad.user_code.credentials import conceal_credentials, shown_args
from steadygrad.user_code.loading import load_module, load_object, summarize

_EXTRAS = ("mujoco", "box2d")


@dataclass(frozen=True, eq=False)
class EnvSource:
    """Makes an environment as often as needed, here or, through cloudpickle, in another process."""

    name: str
    id: str | None  # set only when the id alone is enough, with none of the user's code
    args: dict[str, Any]
    factory: Callable[..., Any]
    protocol: dict[str, Any] | None = None  # the rules of play, for a stock Atari game
    uses_global_generators: bool = False

    @classmethod
    def parse(cls, env: Any, env_args: Mapping[str, Any] | None = None) -> Self:
        mujoco_warnings.forget_shown()
        mujoco_warnings.capture()
        args = dict(env_args or {})
        conceal_credentials(args)
        if not isinstance(env, str):
            _require_factory(env, "The environment")
            return cls(_name_of(env), None, args, env)

        location, _, name = env.rpartition(":")
        if env.endswith(".py"):
            raise InputError(f"Name the environment's class or factory too: {env}:MyEnv")
        module = load_module(location) if location else None
        factory: Callable[..., Any]
        if module and name not in gym.registry and "-" not in name:
            factory = load_object(env)
            _require_factory(factory, env)
            # Other processes load the file afresh, unless that would run the user's script again.
            if module.__name__ != "__main__":
                factory = partial(_make_from_object, f"{_absolute(location)}:{name}")
            return cls(env, None, args, factory)

        spec = registry.find_spec(name)
        if registry.is_stock_atari(spec):
            env_id = spec.id if location in ("", "ale_py") else None
            return cls(env, env_id, args, partial(Atari, spec), protocol(spec, args))
        if location:
            return cls(env, None, args, partial(_make_from_id, _absolute(location), name))
        env_id = spec.id if registry.is_stock(spec) else None
        return cls(env, env_id, args, partial(_make_registered, registry.portable(spec)))

    def make(self, **extra: Any) -> Any:
        """Return a new environment: a single, a vector or a compiled one."""
        args, env = self.args | extra, None
        mujoco_warnings.capture()
        try:
            env = self.factory(**args)
            if reason := why_unsupported(env):
                raise InputError(f"{self.name} {reason}")
        except Exception as error:
            close_quietly(env)
            if isinstance(error, InputError):
                raise
            given = shown_args(args)
            raise InputError(
                f"Could not make {self.name}{' with ' if given else ''}{given}: {summarize(error)}"
            ) from error
        return env

    def __getstate__(self) -> tuple[dict[str, Any], list[bytes], str]:
        # A factory may call `gymnasium.make` on any id that the user's script registered.
        registrations = [] if self.id else registry.export_registrations()
        return vars(self), registrations, mujoco_warnings.record_name

    def __setstate__(self, state: tuple[dict[str, Any], list[bytes], str]) -> None:
        fields, registrations, mujoco_warnings.record_name = state
        vars(self).update(fields)
        registry.import_registrations(registrations)


def close_quietly(env: Any) -> None:
    """Close what a factory returned, without hiding the error for which it is refused."""
    with suppress(Exception):
        env.close()


def _make_registered(spec: EnvSpec, /, **args: Any) -> gym.Env:
    try:
        # The simulators check the contract themselves, without two more wrappers on every step.
        return gym.make(replace(spec, disable_env_checker=True, order_enforce=False), **args)
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        for extra in _EXTRAS:
            if str(spec.entry_point).startswith(f"gymnasium.envs.{extra}"):
                raise missing_extra(spec.id, extra) from error
        raise


def _make_from_id(location: str, env_id: str, /, **args: Any) -> gym.Env:
    if env_id not in gym.registry:
        load_module(location)
    return _make_registered(registry.find_spec(env_id), **args)


def _make_from_object(reference: str, /, **args: Any) -> Any:
    return load_object(reference)(**args)


def _absolute(location: str) -> str:
    return str(Path(location).expanduser().resolve()) if location.endswith(".py") else location


def _require_factory(value: Any, name: str) -> None:
    if hasattr(value, "step") and not isinstance(value, type):
        kind = type(getattr(value, "unwrapped", value)).__name__
        raise InputError(
            f"{name} is an instance, and training needs many independent environments. Give its "
            f"id, its class, or a function that makes a new one, such as `lambda: {kind}()`."
        )
    if not callable(value):
        raise InputError(f"{name} must be an id, a class or a function, but is {value!r:.60}.")


def _name_of(factory: Any) -> str:
    while isinstance(factory, partial):
        factory = factory.func
    return getattr(factory, "__name__", type(factory).__name__).strip("<>")
