"""The `steadygrad` command: parse, call the function of the same name, print."""

import importlib
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from steadygrad import COMMANDS
from steadygrad.cli import process, signals
from steadygrad.errors import InputError, RunError

if TYPE_CHECKING:
    from cyclopts import App

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main() -> None:
    try:
        signals.install()
        process.configure()
        process.exit_now(run(sys.argv[1:]))
    except InputError as error:
        process.exit_now(_fail(str(error), BAD_INPUT))
    except (KeyboardInterrupt, Exception) as error:
        if not (isinstance(error, KeyboardInterrupt) or signals.received):
            raise
        process.exit_now(_interrupted())


def run(arguments: Sequence[str]) -> int:
    from cyclopts import CycloptsError  # slow, so only once signals are handled

    try:
        command, bound, _ = _app().parse_args(arguments, print_error=False, exit_on_error=False)
        if not hasattr(command, "is_command"):  # --help or --version
            command(*bound.args, **bound.kwargs)
            return DONE
        return _call(command, bound.args, bound.kwargs)
    except (CycloptsError, InputError) as error:
        return _fail(str(error), BAD_INPUT)
    except RunError as error:
        return _fail(str(error), FAILED)
    except KeyboardInterrupt:
        return _interrupted()
    except BrokenPipeError:  # whoever was reading, such as `head`, has seen enough
        return DONE


def _app() -> App:
    from cyclopts import App, Parameter

    from steadygrad.cli.signatures import for_command_line

    app = App(
        name="steadygrad",
        help="Policy-gradient reinforcement learning, with a meter for the gradient.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    for order, name in enumerate(COMMANDS):
        function = getattr(importlib.import_module(f"steadygrad.commands.{name}"), name)
        app.command(for_command_line(function), name=name, sort_key=order)
    return app


def _call(command: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    from rich.console import Console

    as_json = kwargs.pop("json", False)
    # The user's environment may print, and standard output is for the result alone.
    with process.stdout_to_stderr():
        result = command(*args, **kwargs)

    if as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    elif sys.stdout.isatty():
        Console().print(result)
    else:
        print(result)
    sys.stdout.flush()
    return FAILED if result.failed else DONE


def _interrupted() -> int:
    print("steadygrad: Interrupted.", file=sys.stderr)
    return INTERRUPTED


def _fail(message: str, status: int) -> int:
    if signals.received:  # other code, such as an import, has turned the interruption into this
        return _interrupted()
    print(f"steadygrad: {message}", file=sys.stderr)
    return status
