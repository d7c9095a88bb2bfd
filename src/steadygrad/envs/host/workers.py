"""Environments spread over worker processes, which write into memory shared with this one."""

import itertools
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import IO

import cloudpickle

from steadygrad.envs.host import worker as program
from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract, EnvError
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError

_CLOSING_SECONDS = 2.0  # for the environments' own `close`
_MIN_START_SECONDS = 60.0  # a short limit on a step says nothing about imports


class Workers(Simulator):
    def __init__(
        self, source: EnvSource, contract: Contract, num_envs: int, workers: int, timeout: float
    ) -> None:
        edges = [num_envs * i // workers for i in range(workers + 1)]
        shares = list(itertools.starmap(range, itertools.pairwise(edges)))
        try:
            setups = [cloudpickle.dumps((source, contract, num_envs, share)) for share in shares]
        except Exception as error:
            raise InputError(
                f"{source.name} cannot be sent to a worker process ({error}). Create such objects "
                "inside the factory, or use no workers."
            ) from error
        self.description = f"gymnasium, {workers} worker process{'es' if workers > 1 else ''}"
        self._timeout = timeout
        self._workers: list[_Worker] = []
        self._stop = weakref.finalize(self, _stop, self._workers)

        with _anonymous_file() as file:
            super().__init__(contract, Buffers.allocate(contract, num_envs).in_file(file.fileno()))
            self._workers.extend(_Worker(share, file.fileno()) for share in shares)
        try:
            self._exchange(setups, max(timeout, _MIN_START_SECONDS))
        except EnvError as error:
            raise RunError(f"The environment failed to start: {error.problem}") from None

    def start(self) -> None:
        self._exchange([program.START] * len(self._workers), self._timeout)

    def advance(self) -> None:
        self._exchange([program.ADVANCE] * len(self._workers), self._timeout)

    def close(self) -> None:
        self._stop()

    def _exchange(self, messages: Sequence[bytes], timeout: float) -> None:
        if not self._workers:
            raise RunError("The environment's worker processes have been closed.")
        try:
            for worker, message in zip(self._workers, messages, strict=True):
                worker.send(message)
            for worker in self._workers:
                worker.await_reply(timeout)
        except BaseException:
            self.close()  # unread replies would answer the wrong commands
            raise


class _Worker:
    """The parent's handle on one process."""

    def __init__(self, share: range, memory: int) -> None:
        self._share = share
        self._channel, their_channel = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with their_channel, their_lifeline:
            descriptors = (their_channel.fileno(), their_lifeline.fileno(), memory)
            variables = {
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "JAX_PLATFORMS": "cpu",  # or an environment's JAX would reserve most of a GPU
            }
            # A fresh interpreter: forking is unsafe once JAX has started threads, and
            # multiprocessing's spawn would run the user's script again.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", program.__name__, *map(str, descriptors)],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=descriptors,
                start_new_session=True,  # out of reach of Ctrl-C, and one group to clean up
            )
        if sys.platform == "linux":
            # Otherwise the first worker to wake takes our core before we have woken the next.
            with suppress(OSError):
                os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))
        self._poller = select.poll()  # far cheaper on each step than Connection.poll
        self._poller.register(self._channel, select.POLLIN)

    def send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # waiting for the reply will explain the death
            self._channel.send_bytes(message)

    def await_reply(self, timeout: float) -> None:
        # Time is counted in short waits, so that hours spent suspended are not taken for a hang.
        waited, interval = 0.0, min(timeout, 1.0)
        while not self._poller.poll(1000 * interval):
            waited += interval
            if self._process.poll() is not None:  # and a child of its own holds the channel open
                raise self._death()
            if waited >= timeout:
                self._kill()
                raise self._fault(f"timed out after {timeout:g} s")
        try:
            reply = self._channel.recv_bytes()
        except EOFError, ConnectionError:
            raise self._death() from None
        if reply:
            raise pickle.loads(reply)

    def disconnect(self) -> None:
        self._channel.close()

    def end(self, deadline: float) -> None:
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(deadline - time.monotonic())
        finally:
            self._kill()
            self._lifeline.close()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _death(self) -> EnvError:
        self.end(time.monotonic() + _CLOSING_SECONDS)
        code = self._process.returncode
        if code < 0:
            return self._fault(f"was killed by signal {-code} ({signal.strsignal(-code)})")
        return self._fault(f"exited with code {code}")

    def _fault(self, event: str) -> EnvError:
        first, last = self._share[0], self._share[-1]
        if first == last:
            return EnvError(first, f"its worker process {event}.")
        return EnvError(None, f"the worker process for environments {first} to {last} {event}.")


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.disconnect()
    deadline = time.monotonic() + _CLOSING_SECONDS
    while workers:
        workers.pop().end(deadline)


def _anonymous_file() -> IO[bytes]:
    """Return a file with no name, so that nothing outlives the processes that hold it."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("steadygrad"), "r+b")
    return tempfile.TemporaryFile()
