"""Making the environment that a stored run was trained on."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from steadygrad.envs import registry
from steadygrad.envs.environment import Backend, Environment
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError
from steadygrad.policies.policy import Policy
from steadygrad.runs.env_args import Withheld
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.migrations import stored_args
from steadygrad.spaces.task import Task


def stored_environment(
    run: RunFolder,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    backend: Backend = "gymnasium",
    how_to_name: str = "with --env.",
) -> Environment:
    """Return the environment that the user names, or else the run's own if it is a stock id."""
    settings = run.settings
    if env is None:
        env = settings["env_id"]
        # A folder from elsewhere must not be able to make us import anything.
        if not isinstance(env, str) or ":" in env or not registry.is_stock(registry.find_spec(env)):
            raise InputError(
                f"{run.path} was trained on your own environment, {settings['env']}, and opening "
                f"a run never runs code that it names. Give it again {how_to_name}"
            )
    args = (stored_args(settings) if _is_the_same(env, settings) else {}) | dict(env_args or {})
    if isinstance(env, partial):
        args = {k: v for k, v in args.items() if k not in env.keywords or k in (env_args or ())}
    if withheld := [name for name, value in args.items() if isinstance(value, Withheld)]:
        raise InputError(
            f"{run.path} does not hold the value of {' or '.join(withheld)}. Give it again, as "
            f"--env-arg {withheld[0]}=VALUE or, in Python, in env_args."
        )
    environment, trained = Environment.find(env, args, backend), Task.from_json(settings["task"])
    if not environment.task.same_spaces(trained):
        raise InputError(
            f"{environment.source.name} has other spaces than {run.path} was trained on."
        )
    return replace(environment, task=environment.task.read_like(trained))


def environment_for(policy: Policy, env: Any, env_args: Mapping[str, Any] | None) -> Environment:
    """`stored_environment` for a policy, which need not have come from a run folder."""
    if policy.run and RunFolder(policy.run).is_run():
        return stored_environment(RunFolder(policy.run), env, env_args)
    if env is None:
        raise InputError("This policy has no run folder, so name its environment with --env.")
    environment = Environment.find(env, env_args, "gymnasium")
    check_fits(policy, environment)
    return replace(environment, task=environment.task.read_like(policy.task))


def check_fits(policy: Policy, environment: Environment) -> None:
    if not environment.task.same_spaces(policy.task):
        raise InputError(
            f"{environment.source.name} has other spaces than the policy was trained on."
        )


def _is_the_same(env: Any, settings: Mapping[str, Any]) -> bool:
    """Whether it is the environment that the stored arguments are for."""
    if not isinstance(env, str) and not callable(env):  # a CompiledEnv, which is made already
        return False
    name = EnvSource.parse(env).name
    if name == "lambda":  # every lambda has this name, so see if it takes the arguments
        try:
            inspect.signature(env).bind_partial(**settings["env_args"])
        except TypeError:
            return False
    return name.rpartition(":")[2] == settings["env"].rpartition(":")[2]
