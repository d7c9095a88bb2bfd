"""Pictures of an environment, on a computer with no display."""

import os
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from jaxtyping import UInt8

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract
from steadygrad.envs.host.in_process import InProcess
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, missing_extra
from steadygrad.user_code.loading import summarize

USUAL_FPS = 30
_HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
} | ({"MUJOCO_GL": "egl"} if sys.platform == "linux" else {})
_MUJOCO_TRIAL = """
import mujoco
mujoco.set_mju_user_warning(print)  # and not to a file in the working folder
mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>")).close()
"""


@contextmanager
def headless() -> Iterator[None]:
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


def open_camera(source: EnvSource) -> "Camera | AtariCamera":
    return AtariCamera(source) if source.protocol else Camera(source)


class AtariCamera:
    """One game, drawn in colour while the policy sees the frames that it was trained on."""

    def __init__(self, source: EnvSource) -> None:
        self._game = source.make(filmed=True)
        self.simulator: Simulator = VectorAdapter(self._game)
        self.fps, self.close = self._game.metadata["render_fps"], self.simulator.close

    @property
    def ending(self) -> UInt8[np.ndarray, "height width 3"]:
        return self._game.endings[0]

    def frame(self) -> UInt8[np.ndarray, "height width 3"]:
        return self._game.render()[0]


class Camera(gym.Wrapper):
    """A new environment that draws itself. It keeps each ending, which a reset would erase."""

    def __init__(self, source: EnvSource) -> None:
        try:
            env = source.make(render_mode="rgb_array")
        except InputError:  # a factory with no such argument
            env = source.make()
            env.unwrapped.render_mode = "rgb_array"
        if isinstance(env, gym.vector.VectorEnv):
            env.close()
            raise InputError(
                f"{source.name} is a vector environment. Name one environment with --env."
            )
        super().__init__(env)
        self.name = source.name
        self.fps = float(env.metadata.get("render_fps") or USUAL_FPS)
        # Without OpenGL, MuJoCo can abort its process, so another process goes first.
        if hasattr(env.unwrapped, "mujoco_renderer"):
            trial = subprocess.run([sys.executable, "-Pc", _MUJOCO_TRIAL], capture_output=True)
            if trial.returncode:
                raise _no_opengl()

    @cached_property
    def simulator(self) -> Simulator:
        contract = Contract.from_env(self)
        return InProcess([self], contract, Buffers.allocate(contract, 1))

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        if len(outcome) == 5 and (outcome[2] or outcome[3]):
            self.ending = self.frame()
        return outcome

    def frame(self) -> UInt8[np.ndarray, "height width 3"]:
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
