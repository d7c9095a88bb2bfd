"""Recognising credentials among an environment's arguments, so that none is written or shown."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

from steadygrad.errors import HIDDEN, conceal

LONGEST_SHOWN = 60

# Words of a name. The second kind also names ordinary numbers and flags, such as max_tokens.
_ALWAYS = re.compile(r"pass(word|wd|phrase|code)|secret|credential|apikey|\b(pwd|pin|otp|creds?)\b")
_IF_TEXT = re.compile(
    r"(key|token)s?\b|\b(o?auth\w{0,10}|bearer|cookies?|session|signature|login|pass|pw|pat|dsn|"
    r"jwt|licen[cs]e|private|cert|certificate|webhook|connection|conn)\b"
)
_VALUE = re.compile(
    r"://[^/\s]*@"  # a URL with a user or a password
    r"|(?i:(key|token|secret|password|pwd|sig|signature)[\"']?\s*[=:]|\b(bearer|basic) \S{8})"
    r"|-----BEGIN|\b(sk|pk|hf|gh[pousr]|xox[abp]|glpat)[-_][\w-]{8}|\b(AKIA|AIza|eyJ)[\w-]{12}"
    r"|(?<![A-Za-z0-9])(?=[A-Za-z]*\d[A-Za-z0-9]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}$"
)


def credentials_in(name: Any, value: Any, suspect: bool = False) -> Iterator[Any]:
    """The values within an argument that look like credentials, by their names or their form."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", str(name)).lower()
    always = bool(_ALWAYS.search(words))
    suspect = suspect or always or bool(_IF_TEXT.search(words))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from credentials_in(key, item, suspect)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from credentials_in(name, item, suspect)
        if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str):
            yield from credentials_in(*value)  # a pair such as ("Authorization", "...")
    elif isinstance(value, str | bytes):
        if value and (suspect or _VALUE.search(str(value))):
            yield value
    elif always and type(value) is int:
        yield value


def is_credential(name: Any, value: Any) -> bool:
    return any(True for _ in credentials_in(name, value))


def conceal_credentials(args: Mapping[str, Any]) -> None:
    """Hide credentials in every later message, even one that quotes the environment's error."""
    for found in credentials_in("", args):
        conceal(found.decode(errors="replace") if isinstance(found, bytes) else str(found))


def shown_args(args: Mapping[str, Any]) -> str:
    """The arguments for a title or a message."""
    return ", ".join(
        f"{key}={HIDDEN if is_credential(key, value) else shown_value(value)}"
        for key, value in args.items()
    )


def shown_value(value: Any) -> str:
    """A value for a title. An object appears as its type alone, as its repr may be secret."""
    if isinstance(value, Mapping):
        items = (f"{shown_value(key)}: {shown_value(item)}" for key, item in value.items())
        return _short("{" + ", ".join(items) + "}")
    if isinstance(value, list | tuple | set | frozenset):
        opening, closing = "()" if isinstance(value, tuple) else "[]"
        shown = map(shown_value, value)
        # The order of a set differs between processes.
        listed = ", ".join(shown if isinstance(value, list | tuple) else sorted(shown))
        return _short(opening + listed + closing)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.size < LONGEST_SHOWN:
            return shown_value(value.tolist())
        return f"array{value.shape}#{hashlib.sha256(value.tobytes()).hexdigest()[:6]}"
    if isinstance(value, str | bytes | Number | np.bool_ | PurePath | None):
        return str(value)
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"


def _short(text: str) -> str:
    """A hash stands for what is cut off, so that two titles differ if their arguments do."""
    if len(text) <= LONGEST_SHOWN:
        return text
    return f"{text[: LONGEST_SHOWN - 10]}...#{hashlib.sha256(text.encode()).hexdigest()[:6]}"
