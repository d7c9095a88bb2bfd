"""What is sent to a cluster's node, and the task that runs there."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from steadygrad.envs.environment import Environment
from steadygrad.errors import InputError, RunError
from steadygrad.runs.folder import Files, RunFolder
from steadygrad.training.devices.placement import Job, Local
from steadygrad.training.health import DivergedError
from steadygrad.training.hooks import Hooks
from steadygrad.training.run_spec import RunSpec
from steadygrad.user_code import shipping


class PackedSpec(NamedTuple):
    """A RunSpec and the user's modules, which a node must install before it can unpickle it."""

    modules: tuple[shipping.Module, ...]
    pickled: bytes

    @classmethod
    def from_spec(cls, spec: RunSpec) -> PackedSpec:
        environment, held_out = _portable(spec.environment), spec.evaluation.held_out
        evaluation = replace(spec.evaluation, held_out=held_out and _portable(held_out))
        rest = spec.recipe, spec.budget, spec.warm_start, evaluation, spec.asked
        try:
            pickled = cloudpickle.dumps((environment, *rest))
        except Exception as error:
            raise InputError(
                f"{environment.source.name} or {spec.recipe} cannot be sent to the cluster "
                f"({error}). Create such objects inside the factory."
            ) from error
        return cls(shipping.modules_beside(*spec.users_code), pickled)


def _portable(environment: Environment) -> Environment:
    """With no worker processes, unless the environments may share state."""
    workers = 1 if environment.contract else None if environment.max_default_envs else 0
    return replace(environment, code=(), workers=workers)


def train(
    packed: PackedSpec, seed: int, files: Files, logging: dict[str, Any], expected_version: str
) -> tuple[Files, RunError | None]:
    """Train from a run folder's files, and return its new files with any error."""
    if (installed := version("steadygrad")) != expected_version:
        raise RunError(f"a node has steadygrad {installed}, not {expected_version}.")
    job, local, problem = Job(_unpack(packed), seed, Path()), Local(cores=1), None
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        folder.store(files)
        local.prepare([job], [job])
        try:
            local.train(job, folder, Hooks(**logging))
        except Exception as error:  # the user's own exceptions may not survive pickling
            problem = (DivergedError if isinstance(error, DivergedError) else RunError)(str(error))
        return folder.contents(), problem


@lru_cache(maxsize=32)
def _unpack(packed: PackedSpec) -> RunSpec:
    """The RunSpec. It is cached, so that a process's later tasks compile nothing."""
    _install(packed.modules)
    return RunSpec.assembled(*cloudpickle.loads(packed.pickled))


@lru_cache
def _install(modules: tuple[shipping.Module, ...]) -> None:
    if modules:
        home = tempfile.mkdtemp(prefix="steadygrad-")
        atexit.register(shutil.rmtree, home, ignore_errors=True)
        shipping.install(modules, Path(home))
