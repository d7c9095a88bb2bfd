"""Playing episodes for the camera."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadygrad.commands.watch.rendering import AtariCamera, Camera
from steadygrad.commands.watch.video import MOST_FPS, Frame, write_video
from steadygrad.envs.player import acting
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, environment_seeds, generator
from steadygrad.reports.tables import Result, Table


@dataclass(repr=False, eq=False)
class Recording(Result):
    out: Path
    greedy: bool
    cap: int
    fps: float = 0
    frames: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    capped: int = 0  # episodes that were stopped at the cap

    def table(self) -> Table:
        rows = list(zip(range(1, len(self.returns) + 1), self.returns, self.lengths, strict=True))
        actions = "greedy" if self.greedy else "sampled"
        title = f"{self.out}: {self.frames / self.fps:.1f} seconds, {actions} actions"
        stopped = f"{self.capped} stopped at the cap of {self.cap:,} steps (--max-steps)."
        return Table(("episode", "return", "length"), rows, title, [stopped] * bool(self.capped))

    def to_json(self) -> dict[str, Any]:
        video = {"out": str(self.out), "frames": self.frames, "fps": self.fps}
        episodes = {"returns": self.returns, "lengths": self.lengths, "capped": self.capped}
        return video | episodes | {"greedy": self.greedy, "max_steps": self.cap}


def record(
    policy: Policy,
    camera: Camera | AtariCamera,
    out: Path,
    episodes: int,
    greedy: bool,
    seed: int,
    cap: int,
) -> Recording:
    # Drawing is the slow part, so frames that the file could not show are never drawn.
    stride = math.ceil(camera.fps / MOST_FPS[out.suffix.lower()])
    recording = Recording(out, greedy, cap, camera.fps / stride)
    frames = _play(policy, camera, recording, episodes, seed, stride)
    recording.frames = write_video(out, frames, recording.fps)
    return recording


def _play(
    policy: Policy,
    camera: Camera | AtariCamera,
    recording: Recording,
    episodes: int,
    seed: int,
    stride: int,
) -> Iterator[Frame]:
    """Every `stride`th frame of each episode, and its last. The scores go to the recording."""
    simulator = camera.simulator
    act = acting(policy, simulator, recording.greedy)
    starts, noise = (generator(seed, Stream.EVALUATION, part) for part in range(2))
    for _ in range(episodes):
        now, total, length = simulator.reset(environment_seeds(starts, 1)), 0.0, 0
        while not now.last_observation and length < recording.cap:
            if length % stride == 0:
                yield camera.frame()
            now = simulator.step(act(now, noise))
            total, length = total + now.reward.item(), length + 1
        yield camera.ending if now.last_observation else camera.frame()
        recording.returns.append(total)
        recording.lengths.append(length)
        recording.capped += not now.last_observation
