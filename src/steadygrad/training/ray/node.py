"""What travels to a cluster's node, and what runs there."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from steadygrad.errors import InputError, RunError
from steadygrad.runs.folder import Files, RunFolder
from steadygrad.training.devices.placement import Job, Local
from steadygrad.training.health import DivergedError
from steadygrad.training.hooks import Hooks
from steadygrad.training.run_spec import RunSpec
from steadygrad.user_code import shipping


class Parcel(NamedTuple):
    """An arm stays pickled until the user's modules, to which it refers, are in place."""

    modules: tuple[shipping.Module, ...]
    spec: bytes

    @classmethod
    def from_spec(cls, spec: RunSpec) -> "Parcel":
        # Instances that share state still get a process each.
        workers = None if spec.environment.usual_envs else 0
        environment = replace(spec.environment, code=(), workers=workers)
        parts = (
            environment,
            spec.recipe,
            spec.budget,
            spec.warm_start,
            spec.eval_episodes,
            spec.asked,
        )
        try:
            pickled = cloudpickle.dumps(parts)
        except Exception as error:
            raise InputError(
                f"{environment.source.name} or {spec.recipe} cannot be sent to the cluster "
                f"({error}). Create such objects inside the factory."
            ) from error
        return cls(shipping.modules_beside(*spec.users_code), pickled)


def train(
    parcel: Parcel, seed: int, files: Files, logging: dict[str, Any], expected_version: str
) -> tuple[Files, RunError | None]:
    """Take a run folder's contents as far as they go, and return them with any failure."""
    if (installed := version("steadygrad")) != expected_version:
        raise RunError(f"a node has steadygrad {installed}, not {expected_version}.")
    job, here, problem = Job(_unpacked(parcel), seed, Path()), Local(cores=1), None
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        folder.store(files)
        here.prepare([job], [job])
        try:
            here.train(job, folder, Hooks(**logging))
        except Exception as error:  # the user's own exceptions may not survive pickling
            problem = (DivergedError if isinstance(error, DivergedError) else RunError)(str(error))
        return folder.contents(), problem


@lru_cache(maxsize=32)
def _unpacked(parcel: Parcel) -> RunSpec:
    """Ray gives one process many tasks, and the later ones then compile nothing."""
    _install(parcel.modules)
    return RunSpec.assembled(*cloudpickle.loads(parcel.spec))


@lru_cache
def _install(modules: tuple[shipping.Module, ...]) -> None:
    if modules:
        home = tempfile.mkdtemp(prefix="steadygrad-")
        atexit.register(shutil.rmtree, home, ignore_errors=True)
        shipping.install(modules, Path(home))
