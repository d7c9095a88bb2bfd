"""`steadygrad eval`: score a trained policy on the real Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import episode_count, whole_number
from steadygrad.commands.config import configurable

if TYPE_CHECKING:
    from steadygrad.commands.eval.result import Evaluation


@configurable
def eval(
    run: str | Path,
    *,
    episodes: float | str = 100,
    greedy: bool = False,
    seed: int = 0,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    network: Any = None,
    max_steps: float | str | None = None,
    config: str | Path | None = None,
) -> "Evaluation":
    """Score a trained policy on the real Gymnasium environment.

    Args:
        run: One seed's folder, or a folder that holds exactly one.
        episodes: How many to play.
        greedy: Take the most likely action, not a sample.
        seed: Sets the episodes and the samples. They are never those of training.
        env: The environment, needed if it is your own code.
        env_args: Arguments for the environment, on top of the run's.
        network: Your own network, if the run was trained with one.
        max_steps: Stop an episode here. By default, at its time limit or else at 10,000,
            or ten or more times that if training's episodes were longer.
        config: A TOML file with any of these arguments. Those given here win.
    """
    episodes, seed = episode_count("episodes", episodes), whole_number("seed", seed, least=0)
    cap = None if max_steps is None else whole_number("max_steps", max_steps)

    from steadygrad.commands.eval.result import Evaluation
    from steadygrad.commands.load import load
    from steadygrad.commands.stored_env import stored_environment
    from steadygrad.envs.player import acting, episode_cap, play_on_host
    from steadygrad.runs.folder import find_run
    from steadygrad.training.devices import machine

    folder = find_run(run)
    policy, environment = load(folder.path, network), stored_environment(folder, env, env_args)
    longest = int(folder.episodes()["length"].max(initial=0))
    cap = cap or episode_cap(environment.task.time_limit, longest)
    envs, expected_steps = environment.envs_for(episodes), episodes * min(cap, 1000) // 2
    with environment.simulator(envs, expected_steps, machine.cores()) as simulator:
        played = play_on_host(acting(policy, simulator, greedy), simulator, episodes, seed, cap)
    return Evaluation(folder.path, environment.source, *played, greedy, cap)
