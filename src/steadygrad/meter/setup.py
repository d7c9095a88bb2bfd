"""The recipes to measure, made to agree on everything that the rows must share."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from steadygrad.algorithm import Algorithm
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.environment import Environment
from steadygrad.errors import InputError
from steadygrad.meter.fitting import PSI_RATE, VALUE_RATE
from steadygrad.policies.agent import Architecture
from steadygrad.recipes.build import build
from steadygrad.recipes.conditions import is_pathwise
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.settings import SETTINGS, Recipe
from steadygrad.recipes.values import as_text
from steadygrad.runs.folder import find_run
from steadygrad.runs.history import Budget
from steadygrad.training.devices import machine
from steadygrad.training.warm_start import ACTOR, WarmStart

BATCH_EPISODES = 16
IN_STEPS = "envs", "horizon", "sequence"
# A row that leaves one of these out means its default, so it can disagree by silence.
SAME = {
    **dict.fromkeys((*ACTOR, "init_std"), "one policy"),
    **dict.fromkeys(("gamma", "discount_gradient"), "one target"),
    "normalize_rewards": "one V",
}
# A row that leaves one of these out follows the others.
FOLLOWED = {"batch_episodes": "its batches", "episode_cap": "its batches", "critic_hidden": "one V"}


@dataclass(frozen=True)
class MeterSetup:
    environment: Environment
    asked: list[Recipe]
    rows: list[Recipe]  # resolved, with each schedule at its start
    run: Path | None
    stored: WarmStart | None
    value_rate: float
    psi_rates: list[float]

    @classmethod
    def from_recipes(
        cls,
        environment: Environment,
        recipes: list[Recipe],
        run: Path | None,
        batch_episodes: int | None,
    ) -> Self:
        task, stored, defaults = environment.task, None, {}
        if run is not None:
            stored, *_ = [WarmStart.from_run(run, recipe, task) for recipe in recipes]
            defaults = stored.settings | {"gamma": find_run(run).settings["recipe"]["gamma"]}
            del defaults["activation"]  # it is also that of a row's ψ or Q, which stays its own
        defaults |= {"shared_trunk": False}

        followed: dict[str, Any] = {}
        for key, shared in FOLLOWED.items():
            given = {str(r): r.given[key] for r in recipes if r.given.get(key) is not None}
            if key == "batch_episodes" and batch_episodes:
                given["--batch-episodes"] = batch_episodes
            followed |= {key: _agreed(key, given, shared)} if given else {}
        episodes = followed.pop("batch_episodes", BATCH_EPISODES)

        rows: list[Recipe] = []
        for recipe in recipes:
            if recipe.given.keys() & IN_STEPS:  # training's checks still apply
                resolve(recipe, task, None, environment.vector_size, defaults)
            given = {key: value for key, value in recipe.given.items() if key not in IN_STEPS}
            whole = Recipe(recipe.name, label=str(recipe), **given | {"batch_episodes": episodes})
            rows.append(_at_start(resolve(whole, task, inherited=defaults | followed)))

        for key, shared in SAME.items():
            set_by_run = stored is not None and key == "activation"
            if not set_by_run and any(key in recipe.given for recipe in recipes):
                _agreed(key, {str(row): getattr(row, key) for row in rows}, shared)
        for row in rows:
            machine.seeds_that_fit(row, _algorithm(row, environment))

        def rates(key: str) -> dict[str, Any]:
            """Those given for the meter's fitting. Under fit_first, a rate is for each batch."""
            pairs = zip(recipes, rows, strict=True)
            return {str(r): getattr(r, key) for a, r in pairs if key in a.given and not r.fit_first}

        value_rate = _agreed("critic_lr", rates("critic_lr") or {"": VALUE_RATE}, "one V")
        psi_rates: list[Any] = [
            row.psi_lr if is_pathwise(row) else rates("psi_lr").get(str(row), PSI_RATE)
            for row in rows
        ]
        return cls(environment, recipes, rows, run, stored, value_rate, psi_rates)

    @cached_property
    def shared(self) -> Recipe:
        """The row that sets the policy and V: the one with the fewest hidden units.

        Ties go by the text of the settings, so that the order of the rows plays no part.
        """

        def rank(row: Recipe) -> tuple[int, list[str], str]:
            settings = [as_text(getattr(row, key)) for key in (*SAME, *FOLLOWED)]
            return sum(row.hidden or ()), settings, str(row)

        row = min(self.rows, key=rank)
        if self.stored:
            return row.model_copy(update={"activation": self.stored.architecture.activation})
        return row

    @property
    def remembers(self) -> bool:
        return bool(self.shared.memory) or self.shared.frame_stack > 1

    @property
    def policy_settings(self) -> dict[str, Any]:
        """The settings that make up the frozen policy."""
        if self.stored:
            settings = {key: self.stored.settings[key] for key in ACTOR}
        else:
            settings = {key: getattr(self.shared, key) for key in ACTOR}
            if self.environment.task.dimensions:
                settings["init_std"] = self.shared.init_std
        if not settings["memory"]:
            del settings["memory"], settings["memory_size"]
        if settings["frame_stack"] == 1:
            del settings["frame_stack"]
        if callable(settings["network"]):
            for key in ("hidden", "activation", "layer_norm"):
                del settings[key]
        return settings

    def algorithm(self, row: Recipe) -> Algorithm:
        return _algorithm(row, self.environment)

    @cached_property
    def batch_shape(self) -> BatchShape:
        return self.algorithm(self.shared).batch_shape

    @cached_property
    def architecture(self) -> Architecture:
        return replace(self.algorithm(self.shared).architecture, critic="separate")

    @cached_property
    def reference(self) -> Recipe:
        """Rewards to go less V, which is unbiased whatever V is."""
        plain = {"weight": "to-go", "baseline": "value", "control": "none", "estimator": None}
        plain |= {"update": "plain"}
        off = dict.fromkeys(("fit_first", "reset_at_reward"), False)
        return self.shared.model_copy(update=plain | off | {"label": "the reference"})


def _agreed(key: str, values: dict[str, Any], shared: str) -> Any:
    (first, value), *others = values.items()
    for label, other in others:
        if other != value:
            raise InputError(
                f"{first} has {key}={as_text(value)} and {label} has {key}={as_text(other)}, but "
                f"every row of the meter shares {shared}. Give them the same {key}."
            )
    return value


def _algorithm(row: Recipe, environment: Environment) -> Algorithm:
    algorithm = build(row, environment.task, Budget(1, "steps"), environment.compiled)
    return algorithm.replace(normalize="none").at()


def _at_start(recipe: Recipe) -> Recipe:
    def start(value: Any) -> Any:
        return value[0] if isinstance(value, tuple) else float(value(0))

    schedules = (key for key in SETTINGS if key.endswith("_lr"))
    starts = {
        key: start(x)
        for key in schedules
        if not isinstance(x := getattr(recipe, key), float | None)
    }
    # V and ψ come from the meter's own fitting, and fit_first carries on from Adam's state there.
    return recipe.model_copy(update=starts | {"optimizer": "adam"})
