"""The task that a run is evaluated on, checked before training begins."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from steadygrad.envs.environment import Backend, Environment
from steadygrad.envs.sharing import Sharing, interferes
from steadygrad.envs.trial import RandomTrial
from steadygrad.errors import InputError, RunError
from steadygrad.training.evaluation import EvaluationPlan


def with_held_out(
    plan: EvaluationPlan, training: Environment, env: Any, args: Mapping[str, Any], backend: Backend
) -> EvaluationPlan:
    """Return the plan with this task in place of training's."""
    if plan.episodes == 0:
        raise InputError("With --eval-episodes 0, nothing would be played on the evaluation task.")
    try:
        backend = "auto" if backend == "compiled" else backend
        held_out = Environment.find(
            env, args, backend, training.workers, 0, training.timeout, training.info
        )
        name = held_out.source.name
        if not held_out.task.same_spaces(training.task):
            raise InputError(f"{name} has other spaces than the task of training.")
        if training.task.masked != held_out.task.masked:
            raise InputError(f"Of {name} and the task of training, only one gives action masks.")
        trial = RandomTrial.play(held_out, whole_episode=True)
        trial.check_keys(held_out.compiled is not None)
    except (InputError, RunError) as error:
        raise InputError(f"The evaluation task cannot be used. {error}") from error

    held_out = _kept_apart(held_out, training)
    return replace(plan, held_out=held_out, held_out_length=trial.episode_length)


def _kept_apart(held_out: Environment, training: Environment) -> Environment:
    """A class or module that keeps its data in one place would leak one task's into the other."""
    if any(e.source.id or e.compiled or e.vector_size for e in (training, held_out)):
        return held_out
    if training.workers != 0:
        apart = replace(held_out, workers=held_out.workers or 1)
        with suppress(InputError, RunError), apart.simulator(1, 0, 1) as simulator:
            return replace(apart, contract=simulator.contract)
    pair = training.source, held_out.source
    if not held_out.max_default_envs and (interferes(*pair) or interferes(*reversed(pair))):
        raise InputError(
            "The tasks of training and evaluation share state, so they need processes of their "
            "own. Leave out --workers 0, and make any objects inside the factory."
        )
    return held_out


def check_can_evaluate(plan: EvaluationPlan, training: Environment) -> None:
    """Evaluations in training need environments beside those whose episodes are under way."""
    if plan.episodes == 0:
        raise InputError("--eval-every needs episodes to play. Leave out --eval-episodes 0.")
    played = plan.held_out or training
    if played.sharing is training.sharing is Sharing.ONE_INSTANCE:
        raise InputError(
            f"{played.source.name} allows one instance, so it cannot be evaluated while it trains. "
            "Leave out --eval-every."
        )
    if played.sharing is Sharing.STATE and played.workers == 0:
        raise InputError(
            f"Instances of {played.source.name} share state, so evaluations need processes of "
            "their own. Leave out --workers 0."
        )
