"""Settings of the whole process, which the command line may change and the library may not."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from steadygrad.cli import cache, signals
from steadygrad.errors import InputError

_XLA_FLAGS = (
    # A loop that touches less memory than this compiles as one function, not a call for each step.
    # Without it, PPO on CartPole takes 1.2 times as long (benchmarks/tricks.py).
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000",
    # For steadygrad.two_devices: one device may wait for the other for any time.
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=-1",
    "--xla_cpu_collective_call_terminate_timeout_seconds=-1",
)


def configure() -> None:
    """Set what JAX reads when it starts. The user's own environment variables win."""
    # Importing and tracing make many lasting objects, which each full collection would search.
    gc.set_threshold(2000, 10, 100)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache.default_folder())
        atexit.register(cache.prune, cache.default_folder())
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")  # for steadygrad.two_devices
    os.environ["XLA_FLAGS"] = merged_xla_flags(os.environ.get("XLA_FLAGS", ""))
    if sys.platform == "linux":  # each seed in a GPU's batch keeps files open
        import resource

        now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(now, min(most, 2**16)), most))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("steadygrad")
    logger.addHandler(_ToCurrentStderr())
    logger.setLevel(logging.INFO if sys.stderr.isatty() else logging.WARNING)
    logger.propagate = False


def merged_xla_flags(users: str) -> str:
    """Ours and then the user's, since XLA takes the last value of a flag or of an extra option."""
    users = users.strip()
    if users and not users.startswith("-"):  # XLA takes it for a file of flags
        try:
            users = Path(users).read_text()
        except OSError as error:
            raise InputError(
                f"XLA_FLAGS must be flags that start with --, or a file of them, not {users}."
            ) from error
    return " ".join([*_XLA_FLAGS, users]).strip()


@contextmanager
def stdout_to_stderr() -> Generator[None]:
    """At the level of file descriptors, so that it holds for simulators written in C too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def exit_now(status: int) -> NoReturn:
    """After an interruption, do not wait for a thread that is stuck in the user's environment."""
    signals.exit_on_arrival(status)
    if status == 130:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    # Taking JAX's live objects apart one by one would add a tenth to a short run.
    gc.collect()
    gc.freeze()
    sys.exit(status)


class _ToCurrentStderr(logging.Handler):
    """The live display swaps sys.stderr, so that messages appear above it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
