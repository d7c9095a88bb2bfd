"""Showing a mistake to a Python user as its message, without the frames that led to it."""

import functools
import os
from collections.abc import Callable

from steadygrad.errors import InputError, RunError


def without_our_frames[**Parameters, Returned](
    command: Callable[Parameters, Returned],
) -> Callable[Parameters, Returned]:
    """Only a cause in the user's own code stays. STEADYGRAD_TRACEBACK=1 keeps everything."""

    @functools.wraps(command)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        try:
            return command(*args, **kwargs)
        except (InputError, RunError) as error:
            if os.environ.get("STEADYGRAD_TRACEBACK"):
                raise
            raise error.with_traceback(None) from _users_cause(error)

    return call


def _users_cause(error: BaseException) -> BaseException | None:
    """The first cause that passed through the user's code, from that frame on."""
    from steadygrad.user_code.loading import is_users

    while cause := error.__cause__:
        error, frames = cause, cause.__traceback__
        while frames and not is_users(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        if frames:
            return cause.with_traceback(frames)
    return None
