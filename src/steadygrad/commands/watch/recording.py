"""Playing episodes, and writing their frames to a video."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadygrad.commands.watch.rendering import AtariCamera, Camera
from steadygrad.commands.watch.video import MOST_FPS, Frame, write_video
from steadygrad.envs.player import Episode, Episodes, acting, evaluation_rngs, steps_on_host
from steadygrad.policies.policy import Policy
from steadygrad.reports.tables import Result, Table, data_url

MOST_INLINE_BYTES = 20 * 2**20  # a notebook stores what it shows


@dataclass(repr=False, eq=False)
class Recording(Result):
    out: Path
    greedy: bool
    cap: int
    fps: float
    frames: int
    returns: list[float]
    lengths: list[int]
    capped: int  # episodes that were stopped at the cap

    def table(self) -> Table:
        rows = list(zip(range(1, len(self.returns) + 1), self.returns, self.lengths, strict=True))
        actions = "greedy" if self.greedy else "sampled"
        title = f"{self.out}: {self.frames / self.fps:.1f} seconds, {actions} actions"
        notes = []
        if self.capped:
            notes.append(f"{self.capped} stopped at the cap of {self.cap:,} steps (--max-steps).")
        return Table(("episode", "return", "length"), rows, title, notes)

    def to_json(self) -> dict[str, Any]:
        video = {"out": str(self.out), "frames": self.frames, "fps": self.fps}
        episodes = {"returns": self.returns, "lengths": self.lengths, "capped": self.capped}
        return video | episodes | {"greedy": self.greedy, "max_steps": self.cap}

    def _picture_html(self) -> str:
        if not self.out.is_file():
            return ""
        if self.out.stat().st_size > MOST_INLINE_BYTES:
            return "<p>The file is too large to show here.</p>"
        if self.out.suffix.lower() == ".gif":
            return f'<img src="{data_url(self.out.read_bytes(), "image/gif")}" alt="The policy">'
        source = data_url(self.out.read_bytes(), "video/mp4")
        return f'<video src="{source}" controls autoplay loop muted></video>'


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
    simulator, fps, played = camera.simulator, camera.fps / stride, list[Episode]()

    def frames() -> Iterator[Frame]:
        """Yield every `stride`th frame of each episode, and its last."""
        act = acting(policy, simulator, greedy)
        for now, current in steps_on_host(act, simulator, episodes, cap, *evaluation_rngs(seed)):
            if current.over:
                played.extend(current.episodes())
                yield camera.last_frame if now.last_observation else camera.frame()
            elif current.steps % stride == 0:
                yield camera.frame()

    count = write_video(out, frames(), fps)
    returns, lengths, capped, _ = Episodes.from_list(played)
    return Recording(out, greedy, cap, fps, count, returns.tolist(), lengths.tolist(), capped)
