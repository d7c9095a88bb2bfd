"""What `recipes` returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from steadygrad.envs.environment import Environment
from steadygrad.envs.suites.pong_frames import REDUCTIONS
from steadygrad.errors import InputError
from steadygrad.recipes.checks import in_effect
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import MEANINGS, Recipe
from steadygrad.recipes.values import as_text
from steadygrad.reports.tables import Result, Table
from steadygrad.spaces.layout import Layout
from steadygrad.spaces.task import Task


def _typical(observations: spaces.Space, actions: spaces.Space) -> Task:
    return Task(
        Layout.from_space(observations, "observation"), Layout.from_space(actions, "action")
    )


TYPICAL_TASKS = {
    "discrete": _typical(spaces.Box(-1, 1, (4,)), spaces.Discrete(2)),
    "continuous": _typical(spaces.Box(-1, 1, (4,)), spaces.Box(-1, 1, (1,))),
    "pixels": _typical(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2)),
}


@dataclass(repr=False, eq=False)
class Catalogue(Result):
    """`values` has, for each kind of task, the settings that have an effect there."""

    recipe: Recipe | None
    values: dict[str, dict[str, str]]

    @classmethod
    def from_recipe(cls, recipe: Recipe | None, environment: Environment | None) -> Self:
        tasks = {environment.source.name: environment.task} if environment else TYPICAL_TASKS
        if recipe and recipe.name == "pong-reinforce" and not environment:
            tasks = {"Pong": _typical(REDUCTIONS["difference"].space, spaces.Discrete(2))}
        values, errors = {}, []
        for kind, task in tasks.items():
            try:
                settings = in_effect(resolve(recipe or Recipe("ppo"), task), task)
                values[kind] = {key: as_text(value) for key, value in settings.items()}
            except InputError as error:  # Q-Prop, say, exists for only one of the typical tasks
                errors.append(error)
        if not values:
            raise errors[0]
        return cls(recipe, values)

    def table(self) -> Table:
        shown = [
            key
            for key in MEANINGS
            if not self.recipe or any(key in v for v in self.values.values())
        ]
        rows = [(key, self._value(key), MEANINGS[key]) for key in shown]
        kinds = " / ".join(self.values)
        notes = [f"Where values differ, they are for {kinds} tasks."] * (len(self.values) > 1)
        notes.append("A budget too small for 32 batches shortens the default horizon.")
        title = f"{self.recipe}: {NAMED[self.recipe.name].summary}" if self.recipe else "Settings"
        column = "value" if self.recipe else "in ppo"
        return Table(("setting", column, "meaning"), rows, title, notes, prose=True)

    def tables(self) -> list[Table]:
        rows = [(name, named.summary) for name, named in NAMED.items()]
        hint = "`steadygrad recipes NAME` shows the values in that recipe."
        names = Table(("recipe", "what it is"), rows, "Recipes", [hint], prose=True)
        return [self.table()] if self.recipe else [names, self.table()]

    def to_json(self) -> dict[str, Any]:
        names = [self.recipe.name] if self.recipe else NAMED
        recipes = [{"name": name, "summary": NAMED[name].summary} for name in names]
        return {"recipes": recipes, "settings": MEANINGS, "values": self.values}

    def _value(self, key: str) -> str:
        each = [values.get(key, "-") for values in self.values.values()]
        return each[0] if len(set(each)) == 1 else " / ".join(each)
