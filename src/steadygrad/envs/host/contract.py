"""An environment's spaces, masks and time limit, and the errors for breaking Gymnasium's API."""

import inspect
import traceback
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import gymnasium as gym

from steadygrad.envs.info import InfoKeys
from steadygrad.envs.source import close_quietly
from steadygrad.envs.subenvs import layers
from steadygrad.errors import InputError, RunError
from steadygrad.spaces.layout import Layout

MaskSource = Literal["info", "method"] | None

_claimed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Contract:
    """What a simulator holds its environments to."""

    observations: Layout
    actions: Layout
    mask_source: MaskSource
    time_limit: int | None
    info: InfoKeys = ()  # the numbers to read from each step's `info`

    @classmethod
    def from_env(cls, env: gym.Env, keys: InfoKeys = ()) -> Self:
        """Read a single environment. This resets it, because only `info` shows some masks."""
        observations = Layout.from_space(getattr(env, "observation_space", None), "observation")  # type: ignore[arg-type]
        actions = Layout.from_space(getattr(env, "action_space", None), "action")  # type: ignore[arg-type]
        try:
            _, info = reset_env(env, seed=0)
        except OldApiError:
            raise
        except Exception as error:
            raise RunError(f"The environment's first reset failed: {explain(error)}") from error
        mask_source = find_masks(actions, info, env.has_wrapper_attr("action_masks"))
        return cls(observations, actions, mask_source, find_time_limit(env), keys)


class OldApiError(InputError):
    """The environment was written for Gym, whose `reset` and `step` return other values."""


class EnvError(Exception):
    """A fault of one environment, or of all if the index is None. The simulator adds the step."""

    def __init__(self, env_index: int | None, problem: str) -> None:
        super().__init__(env_index, problem)
        self.env_index, self.problem = env_index, problem


def old_api(symptom: str) -> OldApiError:
    return OldApiError(
        f"The environment uses the old Gym API: {symptom}. Subclass gymnasium.Env, make "
        "reset(*, seed=None, options=None) return (observation, info), and make step return "
        "(observation, reward, terminated, truncated, info); or wrap it with shimmy's "
        "GymV21CompatibilityV0."
    )


def blame(env_index: int | None, error: BaseException) -> Exception:
    """Return the error to raise for one that an environment caused."""
    if isinstance(error, OldApiError | EnvError):
        return error
    return EnvError(env_index, explain(error))


def explain(error: BaseException) -> str:
    """Return our own error's message, or the traceback of the environment's exception."""
    if isinstance(error, InputError):
        return str(error)
    return "it raised an exception.\n" + "".join(traceback.format_exception(error)).rstrip()


def read(field: str, reader: Callable[..., Any], *values: Any) -> Any:
    """Call the reader, and add the field's name to any InputError."""
    try:
        return reader(*values)
    except InputError as error:
        raise InputError(f"bad {field}. {error}") from None


def mask_in(info: Any) -> Any:
    if not isinstance(info, Mapping) or info.get("action_mask") is None:
        raise InputError('info["action_mask"] is missing, though the first reset gave one.')
    return info["action_mask"]


def reset_env(env: gym.Env, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError:
        if not {"seed", "kwargs"} & inspect.signature(env.unwrapped.reset).parameters.keys():
            raise old_api("reset takes no seed") from None
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise old_api("reset does not return (observation, info)")
    return result


def claim(env: Any) -> Any:
    """Return what a factory made if it is a new Gymnasium environment, or close and refuse it."""
    try:
        _claim(env)
    except InputError:
        close_quietly(env)
        raise
    return env


def _claim(env: Any) -> None:
    if not isinstance(env, (gym.Env, gym.vector.VectorEnv)):
        if hasattr(env, "step") and any(c.__module__.startswith("gym.") for c in type(env).mro()):
            raise old_api("it subclasses gym.Env")
        raise InputError(
            f"Expected a gymnasium.Env or a gymnasium.vector.VectorEnv, but got {env!r:.80}."
        )
    core = env.unwrapped
    if id(core) in _claimed:
        raise InputError(
            f"The factory returned the same {type(core).__name__} object twice, so the "
            "environments would share one state. Make a new environment inside the factory on "
            "each call."
        )
    _claimed[id(core)] = core
    if isinstance(core, gym.vector.SyncVectorEnv):
        for inner in core.envs:
            _claim(inner)


def find_masks(actions: Layout, info: Mapping[str, Any], has_method: bool) -> MaskSource:
    if not actions.options:
        return None
    if info.get("action_mask") is not None:
        return "info"
    return "method" if has_method else None


def find_time_limit(env: Any) -> int | None:
    """Return the tightest limit among the spec and the wrappers."""
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    limits.append(getattr(env.spec, "max_episode_steps", 0))
    return min(filter(None, limits), default=None)
