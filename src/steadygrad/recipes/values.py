"""The kinds of value that settings take, each read from text or from Python."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

MOST_LAYERS = 64
RULES = "plain", "clip", "kl", "trpo", "replay"


def _schedule(value: Any) -> Any:
    if callable(value):  # an Optax schedule
        return value
    ends = value.split("..") if isinstance(value, str) else value
    try:
        numbers = [float(end) for end in (ends if isinstance(ends, list | tuple) else [ends])]
    except TypeError, ValueError:
        numbers = []
    if len(numbers) not in (1, 2) or not all(0 <= number < math.inf for number in numbers):
        raise ValueError("use a number that is not negative, or a schedule such as 3e-4..0")
    return numbers[0] if len(numbers) == 1 else (numbers[0], numbers[1])


def _limit(value: Any) -> Any:
    limit = None if _none(value) is None else _schedule(value)
    if (limit[0] if isinstance(limit, tuple) else limit) == 0:
        raise ValueError("use a number above 0, or none")
    return limit


def _layers(value: Any) -> tuple[int, ...]:
    if _none(value) is None:
        return ()
    widths = value if isinstance(value, list | tuple) else re.split("[xX×]", str(value))
    if not all(str(width).strip().isdecimal() and int(width) > 0 for width in widths):
        raise ValueError("use widths joined by x, such as 64x64, or none")
    if len(widths) > MOST_LAYERS:
        raise ValueError(f"use at most {MOST_LAYERS} layers")
    return tuple(map(int, widths))


def _none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "none" else value


def _number(value: Any) -> Any:
    """Lets a whole number be written as 1e3."""
    return (
        float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\d+", value) else value
    )


def _word(value: Any) -> Any:
    if value is None:
        return "none"
    return value.lower().replace("_", "-") if isinstance(value, str) else value


def _rule(value: Any) -> Any:
    if not isinstance(value, str | None) or ":" in (value or ""):
        return value
    if _word(value) not in RULES:
        raise ValueError(f"use {', '.join(RULES)}, or your own as file.py:Name")
    return _word(value)


Rule = Annotated[Any, PlainValidator(_rule)]
Word = BeforeValidator(_word)
OrNone = BeforeValidator(_none)
Schedule = Annotated[Any, PlainValidator(_schedule)]
Limit = Annotated[Any, PlainValidator(_limit)]
Layers = Annotated[tuple[int, ...], PlainValidator(_layers)]
Count = Annotated[int, Field(ge=1, le=2**30), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def as_text(value: Any) -> str:
    """A setting as a recipe string writes it."""
    match value:
        case None | ():
            return "none"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.12g}"
        case int() | str():
            return str(value)
        case (int(), *_):
            return "x".join(map(str, value))
        case (float(), float()):
            return "..".join(map(as_text, value))
    name = getattr(value, "__name__", type(value).__name__)
    # An object's own repr tells its variants apart, unless it is only an address.
    return repr(value) if repr(value).startswith(f"{name}(") and "0x" not in repr(value) else name
