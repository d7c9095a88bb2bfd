"""Atari games on ale-py's native vector environment. Episodes are whole games, unclipped."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from jaxtyping import Int, UInt8

from steadygrad.envs.suites.pong_frames import REDUCTIONS
from steadygrad.errors import InputError

FRAMES_A_SECOND = 60
_WHOLE_SCREEN = {"img_height": 210, "img_width": 160, "stack_num": 1, "maxpool": False}


def protocol(spec: EnvSpec, args: dict[str, Any]) -> dict[str, Any]:
    """Return the rules of play: the defaults, overridden by the user's arguments."""
    registered = "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"
    usual = {"frames": "standard", "actions": None, "frameskip": 4}
    usual |= {"noop_max": 30, "use_fire_reset": True}
    usual |= {key: spec.kwargs[key] for key in registered}
    if unknown := args.keys() - usual.keys():
        raise InputError(f"{spec.id} takes {', '.join(usual)}, but not {unknown.pop()}.")
    rules = usual | args
    if rules["frames"] not in ("standard", *REDUCTIONS):
        raise InputError(f"frames must be standard or, for Pong, {' or '.join(REDUCTIONS)}.")
    if rules["frames"] != "standard" and spec.kwargs["game"] != "pong":
        raise InputError(f"frames={rules['frames']} is for Pong alone, not for {spec.id}.")
    return rules


class Atari(VectorEnv):
    """`frames=standard` is the last four screens in grey at 84×84. `actions` keeps only some."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(
        self,
        spec: EnvSpec,
        /,
        num_envs: int = 1,
        threads: int = 1,
        rendered: bool = False,
        **args: Any,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        rules = protocol(spec, args)
        self._reduction, kept = REDUCTIONS.get(rules.pop("frames")), rules.pop("actions")
        rules |= {"game": spec.kwargs["game"], "num_envs": num_envs, "reward_clipping": False}
        rules |= {"num_threads": min(threads, num_envs), "autoreset_mode": self.autoreset_mode}
        whole: dict[str, Any] = rules | _WHOLE_SCREEN
        self._games = AtariVectorEnv(**(whole if self._reduction else rules))
        # The emulator is deterministic, so a second one with the same seeds can render in colour.
        self._in_colour = AtariVectorEnv(**whole, grayscale=False) if rendered else None

        every = np.arange(self._games.single_action_space.n)  # type: ignore[attr-defined]
        self._actions = every if kept is None else np.ravel(kept)
        if not self._actions.size or not np.isin(self._actions, every).all():
            raise InputError(f"actions must be a list of numbers from 0 to {every[-1]}.")
        self.num_envs, self.single_action_space = num_envs, Discrete(len(self._actions))
        self.single_observation_space = (
            self._reduction.space if self._reduction else self._games.single_observation_space
        )
        limit = rules["max_num_frames_per_episode"] // rules["frameskip"]
        self.spec = replace(spec, max_episode_steps=limit)
        self.metadata = {"render_fps": FRAMES_A_SECOND / rules["frameskip"]}

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        seed = np.array(seed) if isinstance(seed, list) else seed
        screens, info = self._games.reset(seed=seed)
        if self._in_colour:
            self._frames = self._in_colour.reset(seed=seed)[0][:, 0]
        if self._reduction is None:
            return screens, info
        self._history = self._reduction.from_screen(screens[:, 0])[:, None]
        self._history = self._history.repeat(self._reduction.depth, axis=1)
        return self._reduction.from_history(self._history), info

    def step(self, actions: Int[np.ndarray, " envs"]) -> Any:
        actions = self._actions[actions].astype(np.int32)
        screens, reward, terminated, truncated, info = self._games.step(actions)
        ended = terminated | truncated
        if self._in_colour:
            frames, *_, more = self._in_colour.step(actions)
            self._frames, self.last_frames = frames[:, 0], more.get("final_obs", frames)[:, 0]
        if self._reduction is None:
            return screens, reward, terminated, truncated, info

        if ended.any():
            info["final_obs"] = self._reduction.from_history(self._followed_by(info["final_obs"]))
        self._history = self._followed_by(screens)
        self._history[ended] = self._history[ended, -1:]
        return self._reduction.from_history(self._history), reward, terminated, truncated, info

    def render(self) -> Any:
        return tuple(self._frames)

    def _followed_by(self, screens: UInt8[np.ndarray, "envs 1 210 160"]) -> np.ndarray:
        assert self._reduction is not None
        newest = self._reduction.from_screen(screens[:, 0])
        return np.concatenate([self._history[:, 1:], newest[:, None]], axis=1)
