"""Gymnasium's registry: finding an id, and carrying the user's ids to other processes."""

import ast
import importlib
import inspect
from contextlib import suppress
from dataclasses import replace
from functools import cache

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from steadygrad.envs import ids  # noqa: F401
from steadygrad.errors import InputError, did_you_mean, import_extra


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
    return str(spec.entry_point).startswith(
        ("ale_py.", "steadygrad.")
    ) or spec == _stock_specs().get(spec.id)


def portable(spec: EnvSpec) -> EnvSpec:
    """The registration in a form that works in a process with another `__main__`."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec


def export_registrations() -> list[bytes]:
    """The user's registrations. One that cannot travel must not hold back the others."""
    exported = []
    for spec in list(gym.registry.values()):
        if not is_stock(spec):
            with suppress(Exception):
                exported.append(cloudpickle.dumps(portable(spec)))
    return exported


def import_registrations(exported: list[bytes]) -> None:
    for pickled in exported:
        with suppress(Exception):
            spec = cloudpickle.loads(pickled)
            if spec.id not in gym.registry or is_stock(gym.registry[spec.id]):
                gym.registry[spec.id] = spec


@cache
def _stock_specs() -> dict[str, EnvSpec]:
    # The registry does not record who added or replaced an id, so read Gymnasium's own list.
    specs = {}
    for node in ast.walk(ast.parse(inspect.getsource(gym.envs))):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "register":
            with suppress(ValueError):  # a retired id, whose entry point is a function that raises
                spec = EnvSpec(**{str(k.arg): ast.literal_eval(k.value) for k in node.keywords})
                specs[spec.id] = spec
    return specs
