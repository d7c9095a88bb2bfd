"""One recipe made ready for one environment and budget: all that its seeds have in common."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax

from steadygrad.algorithm import Algorithm
from steadygrad.envs.environment import MOST_PLAYING, Environment
from steadygrad.envs.host.sampler import HostSampler
from steadygrad.envs.player import CompiledPlayer, HostPlayer
from steadygrad.errors import InputError
from steadygrad.randomness import key_table, zeros_like
from steadygrad.recipes.build import build
from steadygrad.recipes.checks import check_for_training, in_effect
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.settings import Recipe
from steadygrad.recipes.values import as_text
from steadygrad.runs.env_args import encode_args
from steadygrad.runs.history import Budget
from steadygrad.schedules import is_built_in
from steadygrad.spaces.task import Task
from steadygrad.state import State
from steadygrad.storage.formats import READING_1
from steadygrad.training.devices import machine
from steadygrad.training.devices.engines import Engine, engine_for
from steadygrad.training.devices.program import Numbers, Program, compile_algorithm, compiled_player
from steadygrad.training.evaluation import SHARE_OF_STEPS, EvaluationPlan
from steadygrad.training.warm_start import WarmStart
from steadygrad.user_code.fingerprints import fingerprints
from steadygrad.user_code.loading import cannot_compile, source_digest

TYPICAL_EPISODE = 200  # only to judge whether worker processes will repay their start
_VERSIONS = {name: version(name) for name in ("steadygrad", "jax", "gymnasium", "numpy")}


def expected_steps(budget: Budget) -> int:
    return budget.amount * (1 if budget.unit == "steps" else TYPICAL_EPISODE)


def _as_json(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if isinstance(value, int | float | None) else as_text(value)
        for key, value in settings.items()
    }


@dataclass(frozen=True, eq=False)
class RunSpec:
    environment: Environment
    recipe: Recipe  # resolved
    budget: Budget
    algorithm: Algorithm
    warm_start: WarmStart | None
    seeds_that_fit: int
    evaluation: EvaluationPlan
    asked: Recipe  # as the user gave it

    @classmethod
    def from_recipe(
        cls,
        environment: Environment,
        recipe: Recipe,
        budget: Budget,
        init: str | Path | None = None,
        evaluation: EvaluationPlan | None = None,
    ) -> Self:
        warm = None if init is None else WarmStart.from_run(init, recipe, environment.task)
        task = environment.task.read_like(warm.architecture.task) if warm else environment.task
        environment, inherited = replace(environment, task=task), warm.settings if warm else None
        resolved = resolve(recipe, task, budget, environment.vector_size, inherited, environment)
        check_for_training(resolved, task)
        evaluation = evaluation or EvaluationPlan()
        return cls.assembled(environment, resolved, budget, warm, evaluation, recipe)

    @classmethod
    def assembled(
        cls,
        environment: Environment,
        resolved: Recipe,
        budget: Budget,
        warm: WarmStart | None,
        evaluation: EvaluationPlan,
        asked: Recipe,
    ) -> Self:
        algorithm = build(resolved, environment.task, budget, environment.compiled)
        if warm:
            warm.check(resolved, algorithm.architecture)
        fit = machine.seeds_that_fit(resolved, algorithm)
        if any(env and env.one_seed_at_a_time for env in (environment, evaluation.held_out)):
            fit = 1
        return cls(environment, resolved, budget, algorithm, warm, fit, evaluation, asked)

    @property
    def has_users_code(self) -> bool:
        """Whether any of it is compiled into the program."""
        env = self.environment.compiled
        return bool(self.recipe.own_parts) or not (env is None or is_built_in(env))

    @property
    def program(self) -> Program:
        return self._compiled[0]

    @property
    def numbers(self) -> Numbers:
        return self._compiled[1]

    @cached_property
    def _compiled(self) -> tuple[Program, Numbers]:
        keys = self.environment.info if self.environment.compiled else ()
        return compile_algorithm(self.algorithm, self.has_users_code, keys)

    def as_begun(self, stored: dict[str, Any]) -> Self:
        """With the defaults under which a stored run began, if the same was asked of it."""
        if stored["format"] == 1:
            # It kept only the label, which spells out the request unless the user chose another.
            label = stored["label"]
            if label != str(self.asked) or label.partition(":")[0].lower() != self.asked.name:
                return self.under_format_1()
        elif stored["asked"] != self._request:
            return self
        begun = {
            key: value for key, value in stored["recipe"].items() if key not in self.asked.given
        }
        if stored["format"] == 1 and self.recipe.normalize_observations:
            begun["normalize_observations"] = "clipped"
        if begun.items() <= self._in_effect.items() and stored["task"] == self._task:
            return self
        recipe = self.recipe.model_copy(update=Recipe(self.asked.name, **begun).given)
        return self._with(recipe, self.environment.task.read_like(Task.from_json(stored["task"])))

    def under_format_1(self) -> Self:
        """With the defaults of the version that wrote format 1."""
        task, warm = replace(self.environment.task, **READING_1), self.warm_start  # type: ignore[arg-type]
        vector_size, inherited = self.environment.vector_size, warm.settings if warm else None
        recipe = resolve(self.asked, task, self.budget, vector_size, inherited)
        clipped = recipe.normalize_observations and "clipped"
        return self._with(recipe.model_copy(update={"normalize_observations": clipped}), task)

    def _with(self, recipe: Recipe, task: Task) -> Self:
        environment, warm = replace(self.environment, task=task), self.warm_start
        return self.assembled(environment, recipe, self.budget, warm, self.evaluation, self.asked)

    def settings(self, seed: int) -> dict[str, Any]:
        """The run's settings.json, as it will read back."""
        source = self.environment.source
        return {
            "label": str(self.recipe),
            "seed": seed,
            "env": source.name,
            "env_id": source.id,
            "env_args": self._env_args,
            "protocol": source.protocol,
            "backend": self.environment.backend,
            "budget": asdict(self.budget),
            "init": self.warm_start and self.warm_start.identity,
            "info": [f"{key.key}:{key.reduction}" for key in self.environment.info],
            "eval_every": self.evaluation.every,
            "eval_env": self._eval_env,
            "asked": self._request,
            "recipe": self._in_effect,
            "code": self._code_digest,
            "inputs": self.inputs,
            "versions": _VERSIONS,
            "task": self._task,
        }

    @cached_property
    def inputs(self) -> dict[str, str] | None:
        """Hashes of the user's code and data, or None if the settings say all there is to say."""
        inputs, held_out = self.environment.inputs, self.evaluation.held_out
        if held_out and held_out.inputs is not None:
            theirs = {f"{name}, in evaluation,": value for name, value in held_out.inputs.items()}
            inputs = (inputs or {}) | theirs
        if parts := {f"the {key}": part for key, part in self.recipe.own_parts.items()}:
            inputs = (inputs or {}) | fingerprints(parts)
        return inputs

    @cached_property
    def _eval_env(self) -> dict[str, Any] | None:
        if not (held_out := self.evaluation.held_out):
            return None
        return {"env": held_out.source.name, "env_args": encode_args(held_out.source.args)}

    @cached_property
    def _env_args(self) -> dict[str, Any]:
        return encode_args(self.environment.source.args)

    @cached_property
    def _request(self) -> dict[str, Any]:
        return {"name": self.asked.name, **_as_json(self.asked.given)}

    @cached_property
    def _in_effect(self) -> dict[str, Any]:
        return _as_json(in_effect(self.recipe, self.environment.task))

    @cached_property
    def _task(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.environment.task.to_json()))

    @property
    def users_code(self) -> list[Any]:
        # An optimiser's type is Optax's, but its functions may be the user's.
        parts = (
            p.update if key == "optimizer" else p
            for key, p in sorted(self.recipe.own_parts.items())
        )
        held_out = self.evaluation.held_out
        return [*self.environment.code, *parts, *(held_out.code if held_out else ())]

    @cached_property
    def _code_digest(self) -> str | None:
        return source_digest(*self.users_code)

    def fresh_state(self, seed: int) -> State:
        state = self.program.init(self.numbers, key_table(seed))
        if self.warm_start:
            state = self.warm_start.applied_to(state, self.algorithm.architecture)
        return state

    def engine(self, seed: int, cores: int, alone: bool) -> Engine:
        """`cores` is this seed's share, and `alone` says that no other is in this process."""
        sampler = None if self.environment.compiled else self._host_sampler(seed, cores, alone)
        return engine_for(self.program, self.numbers, sampler, spare_core=cores > 1, alone=alone)

    def player(self) -> CompiledPlayer | HostPlayer:
        """What plays one seed's evaluations, apart from the environments that it trains on."""
        if self._compiled_player:
            return self._compiled_player
        environment = self.evaluation.held_out or self.environment
        most = min(self.evaluation.episodes or MOST_PLAYING, self.algorithm.batch_shape.num_envs)
        steps = int(expected_steps(self.budget) * SHARE_OF_STEPS)
        return HostPlayer(
            partial(environment.simulator, environment.envs_for(most), steps, machine.cores(), True)
        )

    @cached_property
    def _compiled_player(self) -> CompiledPlayer | None:
        if not (held_out := self.evaluation.held_out):
            return self.program.player
        if not held_out.compiled:
            return None
        task, shape = held_out.task.read_like(self.environment.task), self.algorithm.batch_shape
        return compiled_player(held_out.compiled, task, shape, held_out.info)

    def _host_sampler(self, seed: int, cores: int, alone: bool) -> HostSampler:
        environment, shape = self.environment, self.algorithm.batch_shape
        num_envs = environment.envs_for(shape.num_envs) if shape.whole_episodes else shape.num_envs
        start = partial(
            environment.simulator, num_envs, expected_steps(self.budget), cores, not alone
        )
        padded = environment.vector_size is not None
        return HostSampler(
            start, num_envs, padded, environment.task, shape, seed, self.recipe.stagger
        )

    def lower(self, engine: Engine) -> Iterator[jax.stages.Lowered]:
        """Trace everything, which is also when a user's estimator or network first runs.

        Each piece can compile while the next is traced.
        """
        try:
            yield (init := self.program.init.lower(self.numbers, key_table(0)))
            state = zeros_like(init.out_info)
            yield (agent := self.program.agent.lower(state))
            yield from engine.lower(state)
            if self._compiled_player and self.evaluation.episodes != 0:
                yield self._compiled_player.lower(zeros_like(agent.out_info))
        except InputError:
            raise
        except Exception as error:
            if not self.has_users_code:
                raise
            raise cannot_compile(self.recipe, error) from error
