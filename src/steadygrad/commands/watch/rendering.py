"""Rendering an environment's frames, on a computer with no display."""

import os
import subprocess
import sys
import traceback
from collections.abc import Generator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from steadygrad.commands.watch.video import Frame
from steadygrad.envs.host.contract import Contract
from steadygrad.envs.host.in_process import InProcess
from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.envs.source import EnvSource
from steadygrad.envs.suites.atari import Atari
from steadygrad.errors import InputError, missing_extra
from steadygrad.user_code.loading import summarize

USUAL_FPS = 30
_HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
} | ({"MUJOCO_GL": "egl"} if sys.platform == "linux" else {})
_MUJOCO_TEST = """
import mujoco
mujoco.set_mju_user_warning(print)  # and not to a file in the working folder
mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>")).close()
"""


@contextmanager
def headless() -> Generator[None]:
    """Let the environments made in here draw off screen. The user's own variables win."""
    added = {name: value for name, value in _HEADLESS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    except InputError as error:
        if f"{os.sep}OpenGL{os.sep}" in "".join(traceback.format_exception(error)):
            raise _no_opengl() from error
        raise
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def open_camera(source: EnvSource) -> Generator["Camera | AtariCamera"]:
    with closing(source.make(rendered=True) if source.protocol else _make_to_render(source)) as env:
        yield AtariCamera(env) if source.protocol else Camera(env, source.name)


def _make_to_render(source: EnvSource) -> Any:
    try:
        return source.make(render_mode="rgb_array")
    except InputError:  # a factory with no such argument
        env = source.make()
        env.unwrapped.render_mode = "rgb_array"
        return env


class AtariCamera:
    """One game, drawn in colour while the policy sees the frames that it was trained on."""

    def __init__(self, game: Atari) -> None:
        self._game, self.simulator = game, VectorAdapter(game)
        self.fps = game.metadata["render_fps"]

    @property
    def last_frame(self) -> Frame:
        return self._game.last_frames[0]

    def frame(self) -> Frame:
        return self._game.render()[0]


class Camera(gym.Wrapper):
    """Renders an environment. It keeps each episode's last frame, which the reset would erase."""

    def __init__(self, env: gym.Env, name: str) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError(f"{name} is a vector environment. Name one environment with --env.")
        super().__init__(env)
        self.name, self.fps = name, float(env.metadata.get("render_fps") or USUAL_FPS)
        # Without OpenGL, MuJoCo can abort its process, so try it in another one first.
        if hasattr(env.unwrapped, "mujoco_renderer"):
            test = subprocess.run([sys.executable, "-Pc", _MUJOCO_TEST], capture_output=True)
            if test.returncode:
                raise _no_opengl()
        self.simulator = InProcess([self], Contract.from_env(self))

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        if len(outcome) == 5 and (outcome[2] or outcome[3]):
            self.last_frame = self.frame()
        return outcome

    def frame(self) -> Frame:
        try:
            frame = np.array(self.env.render())
        except NotImplementedError:
            frame = np.array(None)
        except gym.error.DependencyNotInstalled as error:
            raise missing_extra(f"Drawing {self.name}", "video") from error
        except Exception as error:
            raise InputError(f"{self.name} cannot render: {summarize(error)}") from error
        if frame.ndim == 2:
            frame = np.dstack([frame] * 3)
        if frame.dtype.kind not in "iu" or frame.shape[2:] not in ((3,), (4,)) or not frame.size:
            raise InputError(
                f'{self.name} cannot render. With render_mode="rgb_array", its render() must '
                "return a uint8 array of shape (height, width, 3)."
            )
        return frame[..., :3].astype(np.uint8)


def _no_opengl() -> InputError:
    return InputError(
        f"MuJoCo cannot render here with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}. Without a "
        "display it needs MUJOCO_GL=egl and, on Debian or Ubuntu: "
        "apt install libegl1 libegl-mesa0 libgl1-mesa-dri"
    )
