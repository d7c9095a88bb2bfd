"""One recipe made ready for one environment and budget: all that its seeds have in common."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from steadygrad.envs.environment import Environment
from steadygrad.envs.host_sampler import HostSampler
from steadygrad.errors import InputError
from steadygrad.runs.history import Budget
from steadygrad.training import machine
from steadygrad.training.defaults import resolve
from steadygrad.training.engines import Engine, engine_for
from steadygrad.training.learner import Learner
from steadygrad.training.meaning import in_effect
from steadygrad.training.program import Program
from steadygrad.training.recipe import Recipe
from steadygrad.training.state import Constants, State
from steadygrad.training.values import as_text
from steadygrad.training.warm_start import WarmStart
from steadygrad.user_code import cannot_compile, source_digest

MOST_HOST_COPIES_FOR_EPISODES = 16
TYPICAL_EPISODE = 200  # only to judge whether worker processes will repay their start
_VERSIONS = {name: version(name) for name in ("steadygrad", "jax", "gymnasium", "numpy")}


def expected_steps(budget: Budget) -> int:
    return budget.amount * (1 if budget.unit == "steps" else TYPICAL_EPISODE)


@dataclass(frozen=True, eq=False)
class Arm:
    environment: Environment
    recipe: Recipe  # resolved
    budget: Budget
    program: Program
    warm_start: WarmStart | None
    seeds_that_fit: int

    @classmethod
    def of(
        cls,
        environment: Environment,
        recipe: Recipe,
        budget: Budget,
        init: str | Path | None = None,
    ) -> Self:
        task = environment.task
        warm = None if init is None else WarmStart.of(init, recipe, task)
        inherited = warm.settings if warm else None
        resolved = resolve(recipe, task, budget, environment.own_copies, inherited)
        return cls.assembled(environment, resolved, budget, warm)

    @classmethod
    def assembled(
        cls, environment: Environment, resolved: Recipe, budget: Budget, warm: WarmStart | None
    ) -> Self:
        learner = Learner(resolved, environment.task, environment.compiled, budget.unit)
        if warm:
            warm.check(resolved, learner.architecture)
        fit = machine.seeds_that_fit(learner)
        return cls(environment, resolved, budget, Program.of(learner), warm, fit)

    def settings(self, seed: int) -> dict[str, Any]:
        """The run's settings.json, as it will read back."""
        source, task = self.environment.source, self.environment.task
        args = json.loads(json.dumps(source.args, default=as_text), parse_constant=str)
        recipe = {
            key: value if isinstance(value, int | float | None) else as_text(value)
            for key, value in in_effect(self.recipe, task).items()
        }
        return {
            "label": str(self.recipe),
            "seed": seed,
            "env": source.name,
            # Only an id with plain arguments is enough to make the environment again.
            "env_id": source.id if args == source.args else None,
            "env_args": args,
            "protocol": source.protocol,
            "backend": self.environment.backend,
            "budget": asdict(self.budget),
            "init": self.warm_start and self.warm_start.identity,
            "recipe": recipe,
            "code": self._code_digest,
            "versions": _VERSIONS,
            "task": json.loads(json.dumps(task.to_json())),
        }

    @property
    def users_code(self) -> list[Any]:
        # An optimiser's type is Optax's, but its functions may be the user's.
        parts = (p.update if p is self.recipe.optimizer else p for p in self.recipe.own_parts)
        return [*self.environment.code, *parts]

    @cached_property
    def _code_digest(self) -> str | None:
        return source_digest(*self.users_code)

    def fresh_state(self, seed: int) -> State:
        state = self.program.init(Constants.of(self.recipe, seed, self.budget))
        if self.warm_start:
            state = self.warm_start.applied_to(state, self.program.learner.architecture)
        return state

    def engine(self, seed: int, cores: int, alone: bool) -> Engine:
        """`cores` is this seed's share, and `alone` says that no other is in this process."""
        sampler = None if self.environment.compiled else self._host_sampler(seed, cores, alone)
        return engine_for(self.program, sampler, spare_core=cores > 1, alone=alone)

    def _host_sampler(self, seed: int, cores: int, alone: bool) -> HostSampler:
        environment, plan = self.environment, self.program.learner.plan
        most = MOST_HOST_COPIES_FOR_EPISODES if plan.whole_episodes else plan.copies
        copies = environment.own_copies or min(plan.copies, most)
        start = partial(
            environment.simulator, copies, expected_steps(self.budget), cores, not alone
        )
        has_filler = environment.own_copies is not None
        return HostSampler(start, copies, has_filler, environment.task, plan, seed)

    def lower(self, engine: Engine) -> Iterator[jax.stages.Lowered]:
        """Trace everything, which is also when a user's estimator or network first runs.

        Each piece can compile while the next is traced.
        """
        try:
            yield (init := self.program.init.lower(Constants.of(self.recipe, 0, self.budget)))
            state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), init.out_info)
            yield self.program.agent.lower(state)
            yield from engine.lower(state)
        except InputError:
            raise
        except Exception as error:
            if not self.program.learner.has_users_code:
                raise
            raise cannot_compile(self.recipe, error) from error
