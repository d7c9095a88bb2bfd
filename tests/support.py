"""Helpers that tests in several folders share."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

from steadygrad.envs.environment import Environment
from steadygrad.recipes.settings import Recipe
from steadygrad.runs.history import Budget
from steadygrad.training.run_spec import RunSpec

TESTS = Path(__file__).parent
COMMAND = [sys.executable, "-m", "steadygrad"]
# A small recipe that many tests share, and so compile once between them.
QUICK = "a2c:envs=4,horizon=8,hidden=8"


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def command_json(*arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def read_log(run, name):
    with (Path(run.dir) / f"{name}.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {key: np.array([float(row[key] or "nan") for row in rows]) for key in rows[0]}


def files_of(folder, names=("episodes.csv", "metrics.csv", "policy.safetensors")):
    folder = Path(folder)
    found = sorted(file for name in names for file in folder.rglob(name))
    assert found
    return {file.relative_to(folder): file.read_bytes() for file in found}


def spec_of(env, recipe, backend="auto", steps=10**6):
    return RunSpec.from_recipe(
        Environment.find(env, None, backend, 0), Recipe.parse(recipe), Budget(steps, "steps")
    )


def first_rollout(env, recipe, backend="auto", seed=0):
    """The raw rollout of a run's first update, in NumPy, from either kind of back end."""
    spec = spec_of(env, recipe, backend)
    state = spec.fresh_state(seed)
    if spec.environment.compiled:
        return jax.device_get(jax.jit(spec.algorithm.collect)(state)[1])
    engine = spec.engine(seed, cores=1, alone=True)
    try:
        return engine.sampler.collect(spec.program.agent(state), 0).rollout
    finally:
        engine.close()
