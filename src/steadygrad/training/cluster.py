"""Runs as tasks on a Ray cluster. Its nodes need share no disk with this computer."""

import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from steadygrad.errors import InputError, RunError, import_extra
from steadygrad.runs.folder import RunFolder
from steadygrad.training import machine, node
from steadygrad.training.arm import Arm
from steadygrad.training.control import Control
from steadygrad.training.placement import Job, Placement, Wave

ANSWER_SECONDS, JOIN_SECONDS = 5, 20
RETRIES = 5  # after a lost node or a crashed process


class Cluster(Placement):
    def __init__(self, ray: Any) -> None:
        self.ray, self._task = ray, ray.remote(num_cpus=1, max_retries=RETRIES)(node.train)
        self._parcels: dict[Arm, Any] = {}

    def prepare(self, jobs: list[Job], pending: list[Job]) -> list[Wave]:
        arms = dict.fromkeys(job.arm for job in pending)
        for arm in arms:
            if arm.program.learner.has_users_code:  # its mistakes are best shown here, and once
                list(arm.lower(arm.engine(0, cores=1, alone=False)))
        self._parcels = {arm: self.ray.put(node.Parcel.of(arm)) for arm in arms}
        return [Wave(pending, machine.most_open_runs())]

    def train(self, job: Job, folder: RunFolder, control: Control) -> None:
        if control.stopping.is_set():
            return
        with folder.locked():
            logging = {"log_every": control.log_every, "tensorboard": control.tensorboard}
            parcel, files = self._parcels[job.arm], folder.contents()
            task = self._task.remote(parcel, job.seed, files, logging, version("steadygrad"))
            while not self.ray.wait([task], timeout=1)[0]:
                if control.stopping.is_set():
                    self.ray.cancel(task, force=True)
                    return
            try:
                files, problem = self.ray.get(task)
            except self.ray.exceptions.RayError as error:
                cause = str(getattr(error, "cause", None) or error).strip().splitlines()[-1]
                raise RunError(f"The cluster could not train it: {cause}") from error
            folder.store(files)
        if problem:
            raise problem
        recent = folder.history().returns[-20:]
        mean = recent.mean() if recent.size else float("nan")
        control.progress.advance(str(job.arm.recipe), job.seed, 1, mean)


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Join the cluster, unless the program has already joined one. This never starts a cluster."""
    if address != "auto":
        _knock(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "ray", "--ray")
    if ray.is_initialized():
        yield Cluster(ray)
        return
    _join(ray, address)
    try:
        yield Cluster(ray)
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself would try a dead address for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), ANSWER_SECONDS).close()
    except ValueError:
        raise InputError(
            f"--ray takes HOST:PORT, ray://HOST:PORT or auto, not {address}."
        ) from None
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error.strerror or error}."
        ) from None


def _join(ray: Any, address: str) -> None:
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
