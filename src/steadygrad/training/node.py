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
from steadygrad.training import user_modules
from steadygrad.training.arm import Arm
from steadygrad.training.control import Control
from steadygrad.training.health import DivergedError
from steadygrad.training.placement import Job, Local


class Parcel(NamedTuple):
    """An arm stays pickled until the user's modules, to which it refers, are in place."""

    modules: tuple[user_modules.Module, ...]
    arm: bytes

    @classmethod
    def of(cls, arm: Arm) -> "Parcel":
        # Instances that share state still get a process each.
        workers = None if arm.environment.usual_envs else 0
        environment = replace(arm.environment, code=(), workers=workers)
        parts = environment, arm.recipe, arm.budget, arm.warm_start, arm.eval_episodes, arm.asked
        try:
            pickled = cloudpickle.dumps(parts)
        except Exception as error:
            raise InputError(
                f"{environment.source.name} or {arm.recipe} cannot be sent to the cluster "
                f"({error}). Create such objects inside the factory."
            ) from error
        return cls(user_modules.modules_beside(*arm.users_code), pickled)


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
            here.train(job, folder, Control(**logging))
        except Exception as error:  # the user's own exceptions may not survive pickling
            problem = (DivergedError if isinstance(error, DivergedError) else RunError)(str(error))
        return folder.contents(), problem


@lru_cache(maxsize=32)
def _unpacked(parcel: Parcel) -> Arm:
    """Ray gives one process many tasks, and the later ones then compile nothing."""
    _install(parcel.modules)
    return Arm.assembled(*cloudpickle.loads(parcel.arm))


@lru_cache
def _install(modules: tuple[user_modules.Module, ...]) -> None:
    if modules:
        home = tempfile.mkdtemp(prefix="steadygrad-")
        atexit.register(shutil.rmtree, home, ignore_errors=True)
        user_modules.install(modules, Path(home))
