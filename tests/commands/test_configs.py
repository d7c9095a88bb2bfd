"""The shipped configs still mean something, and the results beside them belong to them."""

import csv
import tomllib

import pytest
from support import TESTS

from steadygrad.commands.train.request import read_budget
from steadygrad.envs.environment import Environment
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import Recipe

pytest.importorskip("mujoco")
pytest.importorskip("ale_py")

CONFIGS = sorted((TESTS.parent / "configs").rglob("*.toml"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_recipe_resolves_and_any_results_are_its_own(path):
    config = tomllib.loads(path.read_text())
    recipes = Recipe.several(config.get("recipes") or [config["recipe"]])
    envs = list(config.get("each") or [config["env"]])
    budget = read_budget(config.get("steps"), config.get("episodes"))
    for env in envs:
        args = dict(NAMED[recipes[0].name].env_args) | config.get("env_args", {})
        task = Environment.find(env, args).task
        assert all(resolve(recipe, task, budget).update for recipe in recipes)

    if path.with_suffix(".csv").exists():
        with path.with_suffix(".csv").open() as file:
            found = {(row["env"], row["recipe"]) for row in csv.DictReader(file)}
        assert found == {(env, str(recipe)) for env in envs for recipe in recipes}
