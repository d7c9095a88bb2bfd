"""`steadygrad eval`: score a trained policy on the real Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import whole_number
from steadygrad.commands.config import configurable
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.analysis.evaluation import Evaluation

COPIES = 16
STEPS_WITHOUT_A_LIMIT = 10_000
MOST_EPISODES = 10_000_000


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
        max_steps: Stop an episode here. By default, at its time limit or else at 10,000.
        config: A TOML file with any of these arguments. Those given here win.
    """
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, least=0)
    if episodes > MOST_EPISODES:
        raise InputError(f"eval plays at most {MOST_EPISODES:,} episodes.")
    cap = None if max_steps is None else whole_number("max_steps", max_steps)

    from steadygrad.analysis.evaluation import evaluate
    from steadygrad.commands.load import load
    from steadygrad.commands.stored_env import stored_environment
    from steadygrad.runs.folder import find_run
    from steadygrad.training import machine

    folder = find_run(run)
    policy, environment = load(folder.path, network), stored_environment(folder, env, env_args)
    cap = cap or environment.task.time_limit or STEPS_WITHOUT_A_LIMIT
    title = f"{folder.path} on {environment.source.name}"
    expected_steps = episodes * min(cap, 1000) // 2
    with environment.simulator(min(episodes, COPIES), expected_steps, machine.cores()) as simulator:
        return evaluate(policy, simulator, title, episodes, greedy, seed, cap)
