"""From `eval`'s arguments to the policies that it plays, and their environment."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadygrad.commands.arguments import is_fixed_policy
from steadygrad.commands.eval.fixed_policy import FixedPolicy
from steadygrad.commands.load import as_policy
from steadygrad.commands.stored_env import environment_for
from steadygrad.envs.environment import Environment
from steadygrad.envs.info import parse_info
from steadygrad.envs.trial import RandomTrial
from steadygrad.errors import InputError
from steadygrad.policies.policy import Policy
from steadygrad.runs.folder import RunFolder, find_runs


def find_subjects(
    given: Any, network: Any, best: bool, env: Any, env_args: Mapping[str, Any] | None
) -> tuple[list[FixedPolicy], Environment, list[RunFolder]]:
    """The policies, where they play, and the runs that they come from."""
    path = Path(given).expanduser() if isinstance(given, str | os.PathLike) else None
    if is_fixed_policy(given) and not (isinstance(given, Policy) or (path and path.exists())):
        fixed = FixedPolicy.parse(given)
        if best:
            raise InputError(f"{fixed.label} is not a run, so it has no best policy.")
        if env is None:
            raise InputError(f"Say where {fixed.label} is to play, with --env.")
        return [fixed], Environment.find(env, env_args, "gymnasium"), []
    if not (path or isinstance(given, Policy)):
        raise InputError(f"eval takes a run, a policy or a function, not {given!r:.60}.")

    runs = find_runs(path) if path and path.is_dir() else []
    if len({run.path.parent for run in runs}) > 1 or len({_task_of(run) for run in runs}) > 1:
        raise InputError(
            f"{path} holds several recipes or tasks. Name one, such as {_one_of(runs, path)}."
        )
    network = network or getattr(getattr(given, "runs", [given])[0], "network", None)
    policies = [as_policy(each, network, best) for each in [r.path for r in runs] or [given]]
    first = policies[0]
    fixed_policies = [
        FixedPolicy(str(policy.run or path or "policy"), policy) for policy in policies
    ]
    runs = runs or [run for run in [RunFolder(first.run or Path())] if first.run and run.is_run()]
    return fixed_policies, environment_for(first, env, env_args), runs


def with_info(environment: Environment, asked: Any, runs: list[RunFolder]) -> Environment:
    """With the keys that are asked for, or else those of the run that this environment gives."""
    keys = parse_info(runs[0].settings["info"] if asked is None and runs else asked)
    if not keys:
        return environment
    trial = RandomTrial.play(replace(environment, info=keys))
    if asked is None:
        keys = tuple(key for key in keys if key.reduction == "last" or key not in trial.missing)
    else:
        trial.check_keys(compiled=False)
    return replace(environment, info=keys)


def _task_of(run: RunFolder) -> str:
    return repr([run.settings[key] for key in ("label", "env", "env_args")])


def _one_of(runs: list[RunFolder], path: Path | None) -> Path:
    return runs[0].path if runs[0].path.parent == path else runs[0].path.parent
