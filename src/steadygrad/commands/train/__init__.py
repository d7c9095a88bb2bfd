"""`steadygrad train`: one recipe, on one seed or many."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from steadygrad.commands.config import configurable

if TYPE_CHECKING:
    from steadygrad.commands.train.result import Training
    from steadygrad.recipes.settings import Recipe
    from steadygrad.training.hooks import Callback, Progress


@configurable
def train(
    env: Any,
    recipe: "str | Recipe" = "ppo",
    *,
    steps: float | str | None = None,
    episodes: float | str | None = None,
    seed: int = 0,
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    eval_episodes: int | None = None,
    eval_every: int | None = None,
    eval_env: Any = None,
    eval_env_args: Mapping[str, Any] | None = None,
    info: str | Sequence[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    backend: Literal["auto", "compiled", "envpool", "gymnasium"] = "auto",
    workers: int | None = None,
    step_timeout: float = 300,
    init: str | Path | None = None,
    ray: str | None = None,
    log_every: int = 1,
    checkpoint_every: float = 30,
    tensorboard: bool = False,
    config: str | Path | None = None,
    callback: "Callback | None" = None,
    progress: "Progress | bool | None" = None,
) -> "Training":
    """Train a policy.

    Args:
        env: A Gymnasium id, or file.py:name or module:name for a class or factory.
        recipe: NAME or NAME:key=value,key=value. The recipes command lists both.
        steps: The budget of each seed in environment steps: 1e6, 1_000_000 or 1M. The last
            batch is completed, and the real count reported. The default is 200,000.
        episodes: The budget of each seed in whole episodes, in place of steps.
        seed: The first seed.
        seeds: How many seeds.
        out: The folder for the results, by default one under ./runs. The same command
            continues an unfinished run, and a larger budget extends a finished one.
        overwrite: Replace the runs and reports that --out holds. Other files stay.
        eval_episodes: Fresh episodes that each final policy plays for its score. By default, up
            to 100, for about a twentieth of the steps. 0 leaves the score out.
        eval_every: Also evaluate after every so many steps, into evaluations.csv, and keep the
            best policy.
        eval_env: Another task for the evaluations and the score, such as held-out data.
        eval_env_args: Arguments for that task. If it is the same environment, they are on top of
            env_args.
        info: A number in the environment's info to log and report: KEY for its sum over an
            episode, KEY:mean or KEY:last. Give several for more.
        env_args: Arguments for the environment.
        backend: How the environment runs. auto takes the fastest that is the same task.
        workers: Processes that step the environments on the host. By default a timing decides.
        step_timeout: Seconds after which a step in a worker process counts as hung.
        init: A trained run to start from.
        ray: A Ray cluster to train on: HOST:PORT, ray://HOST:PORT or auto.
        log_every: Updates for each row of metrics.csv.
        checkpoint_every: Seconds between checkpoints.
        tensorboard: Also write the metrics for TensorBoard.
        config: A TOML file with any of these arguments. Those given here win.
        callback: Called with each update's metrics. It returns steadygrad.STOP to stop that seed.
        progress: False to show none, or an object that is told how far each seed has come.
    """
    options, began = dict(locals()), time.perf_counter()
    from steadygrad.recipes.settings import Recipe

    parsed = Recipe.parse(options.pop("recipe"))  # a mistake here is reported before JAX loads

    from steadygrad.commands.train.request import request
    from steadygrad.commands.train.result import Training

    del options["config"]
    with request(recipes=[parsed], recipes_as_given=recipe, **options) as asked:
        outcome = asked.train(str(parsed))
    trained = Training.from_outcome(outcome, began, asked.specs[0].algorithm.architecture.own_code)
    trained.save_picture()
    trained.seconds["total"] = time.perf_counter() - began
    return trained
