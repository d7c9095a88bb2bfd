"""The two ways in which a command fails, each with a message written for the user."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

HIDDEN = "<hidden>"
SHORTEST_CONCEALED = 6  # hiding less would garble ordinary words

_concealed: set[str] = set()


def conceal(secret: str) -> None:
    """Have `redacted` hide this text from now on."""
    if len(secret) >= SHORTEST_CONCEALED:
        _concealed.add(secret)


def redacted(text: str) -> str:
    for secret in sorted(_concealed, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


class InputError(ValueError):
    """The request cannot be carried out as given. The command line exits with status 2."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))


class RunError(RuntimeError):
    """The work began and then failed. The command line exits with status 1."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or nothing if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[closest[0]]}?" if closest else ""


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs the {extra} extra. In steadygrad's source folder, run: "
        f'pip install ".[{extra}]"'
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
