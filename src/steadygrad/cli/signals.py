"""Ctrl-C and SIGTERM both interrupt a command. Training has its own handlers while it runs."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

_RETRY_SECONDS = 0.05

received = False


def install() -> None:
    _handle_with(_interrupt)
    sys.unraisablehook = _interrupt_again


def exit_on_arrival(status: int) -> None:
    """Once the command has its status, a signal only cuts short the wait for other threads."""
    _handle_with(lambda *_: os._exit(status))


def _handle_with(handler: Callable[..., None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def _interrupt(*_: Any) -> NoReturn:
    global received
    received = True
    raise KeyboardInterrupt


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception in a finaliser, or in JAX's hook on the garbage collector."""
    if dropped.exc_type is KeyboardInterrupt:
        retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM])
        retry.daemon = True
        retry.start()
    else:
        sys.__unraisablehook__(dropped)
