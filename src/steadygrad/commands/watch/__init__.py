"""`steadygrad watch`: a video of a trained policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import whole_number
from steadygrad.commands.config import configurable
from steadygrad.commands.output_file import output_file

if TYPE_CHECKING:
    from steadygrad.commands.watch.recording import Recording

STEPS_WITHOUT_A_LIMIT = 1000


@configurable
def watch(
    run: Any,
    *,
    out: str | Path | None = None,
    episodes: float | str = 1,
    greedy: bool = False,
    best: bool = False,
    seed: int = 0,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    network: Any = None,
    max_steps: float | str | None = None,
    config: str | Path | None = None,
) -> "Recording":
    """Record a trained policy as a GIF or an MP4. It needs no display.

    Args:
        run: One seed's folder, a folder that holds exactly one, or a saved policy.
        out: The file to write, FILE.gif or FILE.mp4.
        episodes: How many to play.
        greedy: Take the most likely action, not a sample.
        best: Take the policy that led in the run's evaluations, not the last.
        seed: Sets the episodes and the samples.
        env: The environment, needed if it is your own code.
        env_args: Arguments for the environment, on top of the run's.
        network: Your own network, if the run was trained with one.
        max_steps: Stop an episode here. By default, at its time limit or else at 1,000.
        config: A TOML file with any of these arguments. Those given here win.
    """
    from steadygrad.commands.watch.video import MOST_FPS, find_ffmpeg

    path = output_file(out, MOST_FPS)
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, least=0)
    cap = None if max_steps is None else whole_number("max_steps", max_steps)
    find_ffmpeg()

    from steadygrad.commands.load import as_policy
    from steadygrad.commands.stored_env import environment_for
    from steadygrad.commands.watch.recording import record
    from steadygrad.commands.watch.rendering import headless, open_camera

    policy = as_policy(run, network, best)
    with headless():
        environment = environment_for(policy, env, env_args)
        cap = cap or environment.task.time_limit or STEPS_WITHOUT_A_LIMIT
        with open_camera(environment.source) as camera:
            return record(policy, camera, path, episodes, greedy, seed, cap)
