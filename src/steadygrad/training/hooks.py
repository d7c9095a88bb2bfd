"""What the seeds of one command share while they run: the callback, progress and Ctrl-C."""

import enum
import logging
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from steadygrad.errors import InputError

log = logging.getLogger("steadygrad")


class Signal(enum.Enum):
    STOP = "stop"


STOP = Signal.STOP
Callback = Callable[[Any], Any]  # of a callbacks.Update


class Progress:
    """Hears how the work is going. This one tells nobody."""

    def begin(self, labels: list[str], seeds: int) -> None:
        """The request is valid, and compilation starts."""

    def advance(self, label: str, seed: int, fraction: float, recent_return: float) -> None:
        """A seed has spent this much of its budget. The return is NaN if no episode ended."""


@dataclass
class Hooks:
    callback: Callback | None = None
    progress: Progress = field(default_factory=Progress)
    log_every: int = 1
    checkpoint_every: float = 30.0
    tensorboard: bool = False

    stopping: threading.Event = field(default_factory=threading.Event)
    # Raised to the caller once every seed has saved.
    interruption: BaseException | None = None
    scoring_seconds: list[float] = field(default_factory=list)  # of each seed that has finished
    _calling: threading.Lock = field(default_factory=threading.Lock)

    def stop_all(self, reason: BaseException) -> None:
        self.interruption = self.interruption or reason
        self.stopping.set()

    def callback_stops(self, updates: Iterable[dict[str, Any]]) -> bool:
        """Show each update to the callback, one seed at a time, and say if it asked to stop."""
        if self.callback is None:
            return False
        with self._calling:
            try:
                answers = [self.callback(update) for update in updates]
                # Libraries disagree on whether True means stop or go on, so neither is guessed.
                if any(type(answer).__name__ == "bool" for answer in answers):
                    raise InputError("A callback returns None to go on or steadygrad.STOP to stop.")
            except BaseException as error:
                self.stop_all(error)
                return True
        return any(answer is STOP for answer in answers)

    @contextmanager
    def catching_signals(self) -> Generator[None]:
        """Turn the first Ctrl-C or SIGTERM into a request to save and stop."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def request_stop(*_: Any) -> None:
            restore()
            log.warning("Saving before stopping. Press Ctrl-C again to stop at once.")
            self.stop_all(KeyboardInterrupt())

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler or signal.SIG_DFL)

        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        for number in usual:
            signal.signal(number, request_stop)
        try:
            yield
        finally:
            restore()
