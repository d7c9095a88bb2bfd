"""Runs as tasks on a Ray cluster. Its nodes need not share a disk with this computer."""

import os
import socket
import threading
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from steadygrad.errors import InputError, RunError, import_extra
from steadygrad.runs.folder import Files, RunFolder
from steadygrad.training.devices import machine
from steadygrad.training.devices.placement import Job, Placement, Wave
from steadygrad.training.hooks import Hooks
from steadygrad.training.ray import node
from steadygrad.training.run_spec import RunSpec

CONNECT_SECONDS, JOIN_SECONDS = 5, 20
RETRIES = 5  # after a lost node, a crashed process or a kill for lack of memory
FIRST_PAUSE_SECONDS = 1.0  # it doubles, so that other runs have time to free their memory


class Cluster(Placement):
    """Sends each run's files to a node, and stores the files that come back."""

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._task = ray.remote(
            num_cpus=1,
            max_retries=0,  # with any other number, Ray retries a memory kill without limit
            # A task has asked for no GPU, but its JAX would reserve most of any that it saw.
            runtime_env={"env_vars": {"JAX_PLATFORMS": "cpu"}},
        )(node.train)
        self._packed: dict[RunSpec, Any] = {}

    def prepare(self, jobs: list[Job], pending: list[Job]) -> list[Wave]:
        specs = dict.fromkeys(job.spec for job in pending)
        for spec in specs:
            if spec.has_users_code:  # trace it, to report its mistakes only once
                list(spec.lower(spec.engine(0, cores=1, alone=False)))
        self._packed = {spec: self.ray.put(node.PackedSpec.from_spec(spec)) for spec in specs}
        return [Wave(pending, machine.most_open_runs())]

    def train(self, job: Job, folder: RunFolder, hooks: Hooks) -> None:
        if hooks.stopping.is_set():
            return
        with folder.locked():
            logging = {"log_every": hooks.log_every, "tensorboard": hooks.tensorboard}
            spec, files = self._packed[job.spec], folder.contents()
            result = self._run(hooks, spec, job.seed, files, logging, version("steadygrad"))
            if result is None:
                return
            files, problem = result
            folder.store(files)
        if problem:
            raise problem
        recent = folder.history().returns[-20:]
        mean = recent.mean() if recent.size else float("nan")
        hooks.progress.advance(str(job.spec.recipe), job.seed, 1, mean)

    def _run(self, hooks: Hooks, *arguments: Any) -> tuple[Files, RunError | None] | None:
        """What `node.train` returns on some node, or None if the command is stopping."""
        errors = self.ray.exceptions
        for retries in range(RETRIES + 1):
            task = self._task.remote(*arguments)
            while not self.ray.wait([task], timeout=1)[0]:
                if hooks.stopping.is_set():
                    self.ray.cancel(task, force=True)
                    return None
            try:
                return self.ray.get(task)
            except errors.RayError as error:
                final = isinstance(error, errors.RayTaskError | errors.TaskCancelledError)
                if final or retries == RETRIES:
                    cause = self._cause(error)
                    raise RunError(f"The cluster could not train it: {cause}") from error
            if hooks.stopping.wait(FIRST_PAUSE_SECONDS * 2**retries):
                break
        return None

    def _cause(self, error: Exception) -> str:
        if isinstance(error, self.ray.exceptions.OutOfMemoryError):
            return "its node ran out of memory."
        return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2]


@contextmanager
def connected(address: str) -> Generator[Cluster]:
    """Join the cluster, unless the program has already joined one. This never starts a cluster."""
    if address != "auto":
        _check_address(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "ray", "--ray")
    with ExitStack() as stack:
        if not ray.is_initialized():
            _join(ray, address)
            stack.callback(ray.shutdown)
        yield Cluster(ray)


def _check_address(address: str) -> None:
    """Raise unless something listens at the address. Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except ValueError:
        forms = "HOST:PORT, ray://HOST:PORT or auto"
        raise InputError(f"--ray takes {forms}, not {address}.") from None
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"No Ray cluster answers at {address}: {reason}.") from None


def _join(ray: Any, address: str) -> None:
    """Call `ray.init` in a thread, because it has no timeout of its own."""
    joined: Future[Any] = Future()

    def join() -> None:
        try:
            joined.set_result(ray.init(address, logging_level="error"))
        except Exception as error:
            joined.set_exception(error)

    threading.Thread(target=join, daemon=True).start()
    try:
        joined.result(JOIN_SECONDS)
    except Exception as error:
        reason = str(error) or f"it did not answer as one within {JOIN_SECONDS} s."
        raise InputError(f"Could not join a Ray cluster at {address}: {reason}") from error
