"""Gymnasium's registry: finding an id, and carrying the user's ids to other processes."""

import importlib
import importlib.util
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec, load_env_creator

from steadygrad.envs import ids
from steadygrad.errors import InputError, did_you_mean, import_extra

# By the package of an entry point: the module whose import registers that package's stock ids.
_STOCK_MODULES = {"gymnasium": "gymnasium.envs", "ale_py": "ale_py", "steadygrad": ids.__name__}
_recording = threading.Lock()


def find_spec(env_id: str) -> EnvSpec:
    if env_id.startswith("ALE/"):
        import_extra("ale_py", "atari", env_id)
    elif env_id not in gym.registry:
        with suppress(ImportError):
            importlib.import_module("ale_py")  # it has older ids too, such as PongNoFrameskip-v4
    if env_id in gym.registry:
        return gym.registry[env_id]

    # The newest version of the same name is a better guess than the closest spelling.
    name = env_id.lower().partition("-v")[0]
    versions = [spec for spec in gym.registry.values() if name == spec.id.lower().split("-v")[0]]
    newest = sorted(versions, key=lambda spec: spec.version or 0)[-1:]
    hint = did_you_mean(env_id, [spec.id for spec in newest] or gym.registry)
    raise InputError(
        f"No environment is registered as {env_id!r}."
        + (hint or " Give a Gymnasium id, module:Id-v0, file.py:name or module:name.")
    )


def is_stock(spec: EnvSpec) -> bool:
    """Whether a fresh process would have this same registration without the user's code."""
    module = sys.modules.get(_STOCK_MODULES.get(_package(spec), ""))
    return module is not None and spec == _registered_by(module).get(spec.id)


def is_stock_atari(spec: EnvSpec) -> bool:
    return _package(spec) == "ale_py" and is_stock(spec)


def portable(spec: EnvSpec) -> EnvSpec:
    """Return the registration in a form that works in a process with another `__main__`."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec


def export_registrations() -> list[bytes]:
    """Pickle the user's registrations, leaving out any that cannot be pickled."""
    exported = []
    for spec in list(gym.registry.values()):
        if not is_stock(spec):
            with suppress(Exception):
                module = str(spec.entry_point).partition(":")[0]
                imported = module if module in sys.modules else None
                exported.append(cloudpickle.dumps((portable(spec), imported)))
    return exported


def import_registrations(exported: list[bytes]) -> None:
    """Give this process the registrations that another one exported."""
    if exported:
        # A module that the other process had already imported registers its ids again here.
        warnings.filterwarnings("ignore", ".*Overriding environment")
    specs = {}
    for pickled in exported:
        with suppress(Exception):
            spec, module = cloudpickle.loads(pickled)
            specs[spec.id] = spec
            if module:  # imported later, it would undo the user's changes to its ids
                importlib.import_module(module)
    gym.registry.update(specs)


def _package(spec: EnvSpec) -> str:
    return str(spec.entry_point).partition(".")[0]


@cache
def _registered_by(module: ModuleType) -> dict[str, EnvSpec]:
    """Return the registrations that importing a module makes.

    The registry does not say who added or replaced an id, so run the module a second time
    with a `register` that only records.
    """
    specs = {}

    def record(*args: Any, **kwargs: Any) -> None:
        spec = EnvSpec(*args, **kwargs)
        specs[spec.id] = spec

    assert module.__spec__ and module.__spec__.loader
    with _recording:
        originals = gym.register, registration.register
        gym.register = registration.register = record
        try:
            module.__spec__.loader.exec_module(importlib.util.module_from_spec(module.__spec__))
        finally:
            gym.register, registration.register = originals
    return specs
