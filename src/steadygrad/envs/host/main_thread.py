"""Calling a user's environment on the thread that started the command.

Signal handlers, event loops and windows work only there. Seeds that train on other threads hand
their calls over, which costs little, since Python runs one thread at a time anyway.
"""

import queue
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

# A signal may land on any thread, but is only handled once the main one wakes.
WAKE_SECONDS = 0.2

_this_thread = threading.local()


def call[Returned](function: Callable[[], Returned]) -> Returned:
    """Run the function through this thread's server, or directly if it has none."""
    server = getattr(_this_thread, "server", None)
    return function() if server is None else server.call(function)


class Server:
    """Runs other threads' calls on the thread that is in `serve_until_done`."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._closed = False

    def attach(self) -> None:
        """Have this server take the current thread's calls."""
        _this_thread.server = self

    def call[Returned](self, function: Callable[[], Returned]) -> Returned:
        answer: Future[Returned] = Future()
        self._requests.put((function, answer))
        while not answer.done():
            if self._closed and answer.cancel():
                return function()
            with suppress(TimeoutError):
                answer.exception(WAKE_SECONDS)
        return answer.result()

    def serve_until_done(self, tasks: Collection[Future[Any]]) -> None:
        for task in tasks:
            task.add_done_callback(lambda _: self._requests.put(None))
        left = len(tasks)
        try:
            while left:
                with suppress(queue.Empty):
                    if (request := self._requests.get(timeout=WAKE_SECONDS)) is None:
                        left -= 1
                    else:
                        _answer(*request)
        finally:
            self._closed = True


def _answer(function: Callable[[], Any], answer: Future[Any]) -> None:
    try:
        answer.set_running_or_notify_cancel()
        answer.set_result(function())
    except BaseException as error:
        answer.set_exception(error)
        if isinstance(error, KeyboardInterrupt):
            raise
