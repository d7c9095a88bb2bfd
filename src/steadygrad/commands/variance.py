"""`steadygrad variance`: the bias and variance of gradient estimators at a frozen policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from steadygrad.commands.arguments import output_folder, whole_number
from steadygrad.commands.config import configurable
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.meter.result import Reading

# With fewer, no bias could be significant.
FEWEST_BATCHES, MOST_BATCHES = 16, 100_000_000
MOST_STATES = 1_000_000


@configurable
def variance(
    env: Any,
    *recipes: Any,
    batches: float | str | None = None,
    batch_episodes: float | str | None = None,
    fit_steps: float | str | None = None,
    split: float | str | None = None,
    seed: int = 0,
    init: str | Path | None = None,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    backend: Literal["auto", "compiled", "envpool", "gymnasium"] = "auto",
    config: str | Path | None = None,
) -> "Reading":
    """Measure the bias, variance and error of gradient estimators at a frozen policy.

    Args:
        env: An environment, for a fresh policy, or a run's folder, for its policy.
        recipes: One for each row. They must agree on gamma, discount_gradient and whatever any of
            them says of the policy. Where their defaults differ, the smallest policy is frozen.
        batches: How many to measure. By default, about 1M steps' worth on a compiled task and
            200,000 on others.
        batch_episodes: Whole episodes in a batch. By default, what a recipe says, or else 16.
        fit_steps: The most steps to fit on: half for V, and half for ψ. 0 leaves both unfitted.
        split: How many states to restore for the split of the variance. 0 leaves it out.
        seed: Sets the fresh policy and all of the data.
        init: A run whose policy to measure in this environment.
        out: The folder for error.png and variance.json. By default, a new one under ./runs.
        env_args: Arguments for the environment, on top of a run's.
        backend: How the environment runs. auto takes the fastest that is the same task.
        config: A TOML file with any of these arguments. Those given here win.
    """
    seed, folder = whole_number("seed", seed, least=0), output_folder(out)
    counts = (
        _count("batches", batches, FEWEST_BATCHES, MOST_BATCHES),
        _count("fit_steps", fit_steps, 0),
        _count("split", split, 0, MOST_STATES),
    )
    episodes = _count("batch_episodes", batch_episodes, 1)

    from steadygrad.commands.stored_env import stored_environment
    from steadygrad.envs.environment import Environment
    from steadygrad.meter.measure import HOST_STEPS, Amounts, measure
    from steadygrad.meter.setup import MeterSetup
    from steadygrad.recipes.settings import Recipe
    from steadygrad.runs.destination import claim_destination
    from steadygrad.runs.folder import env_title, find_run

    if not (asked := Recipe.several(recipes)):
        raise InputError("Name at least one recipe to measure, such as reinforce:baseline=value.")
    if isinstance(env, Path) or (isinstance(env, str) and Path(env).expanduser().is_dir()):
        if init is not None:
            raise InputError(f"{env} is a run already. With --init, name an environment.")
        env, init = None, env

    run = None if init is None else find_run(init)
    if run is None:
        environment = Environment.find(env, env_args, backend, expected_steps=2 * HOST_STEPS)
    else:
        how = f"as: variance ENV RECIPE... --init {run.path}"
        environment = stored_environment(run, env, env_args, backend, how_to_name=how)

    setup = MeterSetup.from_recipes(environment, asked, run.path if run else None, episodes)
    name = env_title(environment.source.name, environment.source.args)
    title = f"Gradients on {name} at {run.path if run else 'a fresh policy'}"
    reading = measure(setup, Amounts(*counts), seed, title)
    reading.save(folder or claim_destination("variance"))
    return reading


def _count(name: str, value: float | str | None, least: int, most: float = 1e15) -> int | None:
    count = None if value is None else whole_number(name, value, least)
    if count and count > most:
        raise InputError(f"{name} can be at most {most:,}.")
    return count
