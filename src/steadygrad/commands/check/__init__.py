"""`steadygrad check`: will this environment train, and how is it read?"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from steadygrad.commands.arguments import duration, whole_number
from steadygrad.commands.config import configurable
from steadygrad.errors import RunError

if TYPE_CHECKING:
    from steadygrad.commands.check.result import Check


@configurable
def check(
    env: Any,
    *,
    episodes: float | str = 20,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    backend: Literal["auto", "compiled", "envpool", "gymnasium"] = "auto",
    workers: int | None = None,
    steps: float | str | None = None,
    max_steps: float | str | None = None,
    seconds: float = 10,
    config: str | Path | None = None,
) -> "Check":
    """Play an environment at random, and report its faults, how it is read and its speed.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        episodes: How many to play.
        seed: Sets the episodes and the actions.
        env_args: Arguments for the environment.
        backend: How the environment runs. auto takes the one that train would.
        workers: Processes in which to step Gymnasium environments. By default a timing decides.
        steps: The training budget to choose the back end for. The default is 200,000.
        max_steps: Stop an episode here. By default, at its time limit or else at 10,000.
        seconds: Stop playing after this long.
        config: A TOML file with any of these arguments. Those given here win.
    """
    episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, least=0)
    cap = None if max_steps is None else whole_number("max_steps", max_steps)
    workers = None if workers is None else whole_number("workers", workers, least=0)
    seconds = duration("seconds", seconds)

    from steadygrad.commands.check.result import Check, examine
    from steadygrad.commands.train.request import read_budget
    from steadygrad.envs.environment import Environment
    from steadygrad.envs.player import STEPS_WITHOUT_A_LIMIT
    from steadygrad.envs.source import EnvSource

    budget = read_budget(steps, None).amount
    try:
        environment = Environment.find(env, env_args, backend, workers, budget)
    except RunError as error:  # it was made, and its first reset failed
        result = Check(EnvSource.parse(env).name)
        result.fault(error)
        return result
    cap = cap or environment.task.time_limit or STEPS_WITHOUT_A_LIMIT
    return examine(environment, episodes, seed, cap, seconds, budget)
