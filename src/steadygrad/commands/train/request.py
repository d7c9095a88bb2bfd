"""What `train`, `compare` and `tune` have in common: from their arguments to trained runs."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadygrad.commands.arguments import (
    duration,
    episode_count,
    is_text,
    output_folder,
    whole_number,
)
from steadygrad.commands.train.held_out import check_can_evaluate, with_held_out
from steadygrad.commands.train.progress import shown
from steadygrad.envs.environment import Backend, Environment
from steadygrad.envs.info import parse_info
from steadygrad.envs.trial import RandomTrial
from steadygrad.errors import InputError
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import Recipe
from steadygrad.runs.folder import folder_name
from steadygrad.runs.history import Budget
from steadygrad.runs.tensorboard import require_tensorboard
from steadygrad.training.devices import machine
from steadygrad.training.devices.placement import Local
from steadygrad.training.devices.program import LONGEST_COUNTDOWN
from steadygrad.training.evaluation import EvaluationPlan
from steadygrad.training.experiment import Experiment, Outcome, jobs_for
from steadygrad.training.hooks import Callback, Hooks, Progress
from steadygrad.training.ray import cluster
from steadygrad.training.run_spec import RunSpec, expected_steps

DEFAULT_BUDGET = Budget(200_000, "steps")


@dataclass(frozen=True)
class Request:
    """A command's arguments, checked."""

    specs: list[RunSpec]
    seeds: range
    out: Path | None
    overwrite: bool
    experiment: Experiment
    # Whether no Python object was given. Two of those can look alike in the settings, and differ.
    text_only: bool

    def name(self, what: str) -> str:
        """The name of the default folder."""
        return folder_name(f"{Path(self.specs[0].environment.source.name).name}-{what}")

    def train(self, what: str) -> Outcome:
        """Train every recipe on every seed. It is an error only if all of the runs fail."""
        jobs, name = jobs_for(self.specs, self.seeds), self.name(what)
        outcome = self.experiment.run(jobs, self.out, name, self.text_only, self.overwrite)
        outcome.raise_if_all_failed()
        return outcome


@contextmanager
def request(
    env: Any,
    recipes: Sequence[Recipe],
    *,
    recipes_as_given: Any,
    steps: Any,
    episodes: Any,
    seed: Any,
    seeds: Any,
    out: str | Path | None,
    overwrite: bool,
    eval_episodes: Any,
    eval_every: Any,
    eval_env: Any,
    eval_env_args: Mapping[str, Any] | None,
    info: Any,
    env_args: Mapping[str, Any] | None,
    backend: Backend,
    workers: Any,
    step_timeout: Any,
    init: str | Path | None,
    ray: str | None,
    log_every: Any,
    checkpoint_every: Any,
    tensorboard: bool,
    callback: Callback | None,
    progress: Progress | bool | None,
) -> Generator[Request]:
    budget, first = read_budget(steps, episodes), whole_number("seed", seed, least=0)
    seed_range = range(first, first + whole_number("seeds", seeds))
    checkpoint_every = duration("checkpoint_every", checkpoint_every, may_be_zero=True)
    if callback is not None and not callable(callback):
        raise InputError("callback must be a function of one update's metrics.")
    if ray is not None and (callback or workers):
        raise InputError("A run on Ray has one core of another process: no callback or workers.")
    if tensorboard:
        require_tensorboard()
    log_every = whole_number("log_every", log_every)

    workers = None if workers is None else whole_number("workers", workers, least=0)
    # The recipes of a comparison share one environment, so one recipe's needs apply to all.
    needed = {key: value for r in recipes for key, value in NAMED[r.name].env_args.items()}
    if needed and not (isinstance(env, str) and "Pong" in env):
        raise InputError(f"pong-reinforce is for Pong alone, such as ALE/Pong-v5, not {env}.")
    env_args = needed | dict(env_args or {})
    if eval_episodes is not None:
        eval_episodes = episode_count("eval_episodes", eval_episodes, least=0)
    if (
        eval_every is not None
        and (eval_every := whole_number("eval_every", eval_every)) > LONGEST_COUNTDOWN
    ):
        raise InputError(f"eval_every can be at most {LONGEST_COUNTDOWN:,}.")
    timeout, keys = duration("step_timeout", step_timeout), parse_info(info)
    environment = Environment.find(
        env, env_args, backend, workers, expected_steps(budget), timeout, keys
    )
    if keys:
        RandomTrial.play(environment).check_keys(environment.compiled is not None)
    plan = EvaluationPlan(eval_episodes, eval_every)
    if eval_env is not None or eval_env_args:
        is_same = eval_env is None or eval_env == env
        args = (env_args if is_same else needed) | dict(eval_env_args or {})
        plan = with_held_out(plan, environment, env if is_same else eval_env, args, backend)
    if eval_every:
        check_can_evaluate(plan, environment)
    specs = [RunSpec.from_recipe(environment, recipe, budget, init, plan) for recipe in recipes]
    has_objects = any(recipe.own_parts for recipe in recipes) and not is_text(recipes_as_given)
    text_only = isinstance(env, str) and is_text(eval_env) and not has_objects
    folder = output_folder(out)

    here = nullcontext(Local(machine.cores()))
    with here if ray is None else cluster.connected(ray) as placement, shown(progress) as display:
        hooks = Hooks(callback, display, log_every, checkpoint_every, tensorboard)
        yield Request(specs, seed_range, folder, overwrite, Experiment(placement, hooks), text_only)


def read_budget(steps: Any, episodes: Any) -> Budget:
    if steps is not None and episodes is not None:
        raise InputError("Give the budget in steps or in episodes, not both.")
    if episodes is not None:
        return Budget(whole_number("episodes", episodes), "episodes")
    return DEFAULT_BUDGET if steps is None else Budget(whole_number("steps", steps), "steps")
