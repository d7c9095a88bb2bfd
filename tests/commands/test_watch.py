import os
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Counter, MaskInInfo

import steadygrad as sg
from steadygrad.commands.watch import video, watch

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
# The reader that these tests use forks to start FFmpeg.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


class Fading(MaskInInfo):
    """Its picture, whose sides are odd, is as bright as ten times its step number."""

    def __init__(self, length=3, fps=4):
        super().__init__(length)
        self.metadata = {"render_fps": fps}

    def render(self):
        return np.full((21, 33, 3), int(10 * self.count[0]) % 256, np.uint8)


def read(path):
    """The frames, and the seconds that they last."""
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    shape = *about["size"][::-1], 3
    return np.array([np.frombuffer(x, np.uint8).reshape(shape) for x in reader]), about["duration"]


def written():
    return sorted(path.name for path in Path().iterdir() if path.name != "run")


@pytest.mark.parametrize("out", ["new/a b.gif", "-video.MP4"])
def test_every_frame_of_each_episode_is_shown_at_the_right_speed(out, untrained_run):
    result = watch(untrained_run(Fading), out=out, env=Fading, episodes=2)
    frames, seconds = read(Path(out).absolute())
    assert frames[:, 5, 5, 0] == pytest.approx([0, 10, 20, 30] * 2, abs=2)
    assert seconds == pytest.approx(2, abs=0.02)
    assert (result.returns, result.lengths, result.frames) == ([6, 6], [3, 3], 8)
    assert list(Path(out).parent.glob(".*")) == []


def test_a_fast_environment_keeps_its_speed_and_a_long_one_is_stopped(untrained_run):
    run, args = untrained_run(Fading), {"length": 1000, "fps": 125}
    result = watch(run, out="a.gif", env=Fading, env_args=args, max_steps=250)
    assert read("a.gif")[1] == pytest.approx(2, abs=0.06)
    assert result.fps <= 50 and "stopped at the cap of 250" in str(result)


@pytest.mark.parametrize(
    ("env", "module"),
    [("CartPole-v1", "pygame"), ("LunarLander-v3", "Box2D"), ("InvertedPendulum-v5", "mujoco")],
)
def test_stock_environments_are_drawn_without_a_display(env, module, untrained_run, monkeypatch):
    pytest.importorskip(module)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    try:
        watch(untrained_run(env), out="a.mp4", max_steps=4)
    except sg.InputError as error:
        if "libegl1" in str(error):
            pytest.skip(str(error))
        raise
    frames, _ = read("a.mp4")
    assert frames[0].std() > 10 and not np.array_equal(frames[0], frames[-1])
    assert "SDL_VIDEODRIVER" not in os.environ


def test_mujoco_without_opengl_names_the_packages(untrained_run, monkeypatch):
    pytest.importorskip("mujoco")
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(sg.InputError, match="apt install libegl1"):
        watch(untrained_run("InvertedPendulum-v5"), out="a.gif")
    assert written() == []


def test_the_environment_is_closed_if_it_cannot_be_recorded(untrained_run):
    opened = set()

    class BadFps(Fading):
        def __init__(self):
            super().__init__(fps="fast")
            opened.add(self)

        def close(self):
            opened.discard(self)

    with pytest.raises(ValueError, match="fast"):
        watch(untrained_run(Fading), out="a.gif", env=BadFps)
    assert opened == set()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": "a.avi"}, "FILE.gif or FILE.mp4"),
        ({"episodes": 0}, "episodes must be"),
        ({"env": None}, "--env"),
        ({"env": Counter}, "cannot render"),
        ({"env": lambda: gym.vector.SyncVectorEnv([Counter])}, "vector environment"),
    ],
)
def test_bad_input_writes_nothing(changes, message, untrained_run):
    with pytest.raises(sg.InputError, match=message):
        watch(untrained_run(Counter), **{"out": "new/a.gif", "env": Counter} | changes)
    assert written() == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(sg.InputError, match="needs the video extra"):
        watch("run", out="a.gif")


def test_a_missing_ffmpeg_is_bad_input(monkeypatch):
    Path("text").write_text("not a program")
    for name in ("absent", "./text", "."):
        monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", name)
        with pytest.raises(sg.InputError, match=f"{name} is not a program"):
            watch("run", out="a.gif")
    monkeypatch.delenv("IMAGEIO_FFMPEG_EXE")
    monkeypatch.setattr(imageio_ffmpeg._utils, "_get_ffmpeg_exe", lambda: None)
    with pytest.raises(sg.InputError, match="needs FFmpeg"):
        watch("run", out="a.gif")


def test_ffmpeg_may_have_a_relative_path(monkeypatch):
    Path("encoder").symlink_to(video.find_ffmpeg())
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "./encoder")
    assert video.write_video(Path("a.mp4"), [np.zeros((8, 8, 3), np.uint8)] * 2, 30) == 2


def test_a_failure_half_way_leaves_the_old_file(monkeypatch):
    Path("a.mp4").write_text("old")
    small, large = np.zeros((8, 8, 3), np.uint8), np.zeros((400, 400, 3), np.uint8)
    with pytest.raises(sg.RunError, match="Frame 3 has shape"):
        video.write_video(Path("a.mp4"), [small, small, large], 30)
    monkeypatch.setattr(video, "_MP4", "-c:v no_such_codec")
    with pytest.raises(sg.RunError, match=r"Cannot write a\.mp4: FFmpeg failed"):
        video.write_video(Path("a.mp4"), [large] * 50, 30)
    assert written() == ["a.mp4"] and Path("a.mp4").read_text() == "old"


def test_frames_are_not_kept():
    frames = (np.full((100, 100, 3), i % 256, np.uint8) for i in range(500))
    tracemalloc.start()
    count, (_, peak) = video.write_video(Path("a.gif"), frames, 30), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 500 and peak < 30 * 100 * 100 * 3
