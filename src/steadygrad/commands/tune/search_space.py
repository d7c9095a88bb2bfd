"""What `tune` varies in a recipe, and over which values."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna import Trial

from steadygrad.errors import InputError
from steadygrad.recipes.settings import Recipe, setting_name
from steadygrad.recipes.values import as_text

# These are all data to the compiled code, so a search over them compiles once.
AROUND_DEFAULT = {"lr": 10, "critic_lr": 5, "psi_lr": 5}  # up to this factor either way
USUAL = {
    "gamma": "0.9..0.999",
    "lam": "0.7..0.99",
    "clip": "0.1..0.4",
    "entropy": "1e-4..0.05",
    "target_kl": "0.002..0.05",
    "init_std": "0.2..1.2",
}
NEAR_ONE = "gamma", "lam"  # what matters is 1 − x, the inverse of a horizon
DIGITS = 3


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]

    def suggest(self, trial: Trial, key: str) -> str:
        return str(trial.suggest_categorical(key, self.options))

    def __str__(self) -> str:
        return "|".join(self.options)


@dataclass(frozen=True)
class Range:
    """Numbers from low to high, searched on a log scale, unless it reaches 0."""

    low: float
    high: float
    whole: bool
    decay: float | None  # where a schedule ends, as a share of its start

    def suggest(self, trial: Trial, key: str) -> str:
        if self.whole:
            return str(trial.suggest_int(key, int(self.low), int(self.high), log=True))
        if key in NEAR_ONE:
            gap = trial.suggest_float(f"1-{key}", 1 - self.high, 1 - self.low, log=self.high < 1)
            value = 1 - _rounded(gap, DIGITS - 1)
        else:
            value = _rounded(trial.suggest_float(key, self.low, self.high, log=self.low > 0))
        value = min(max(value, self.low), self.high)
        return as_text(value if self.decay is None else (value, _rounded(value * self.decay)))

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"


Space = dict[str, Choice | Range]


def space(recipe: Recipe, in_effect: Mapping[str, Any], asked: Any) -> Space:
    """The usual ranges of the settings that the recipe leaves open, and then the user's."""
    texts = dict(USUAL)
    for key, factor in AROUND_DEFAULT.items():
        default = in_effect.get(key)
        if start := default[0] if isinstance(default, tuple) else default:
            texts[key] = f"{start / factor}..{start * factor}"
    texts = {k: texts[k] for k in texts if in_effect.get(k) is not None and k not in recipe.given}
    texts |= _read(asked)
    if not texts:
        raise InputError(f"{recipe} fixes all that tune would search. Give a range with --search.")
    return {key: _dimension(recipe, key, text, in_effect.get(key)) for key, text in texts.items()}


def _read(asked: Any) -> dict[str, str]:
    """Each setting's range, from `key=range,key=range`, a list of those, or a table."""
    if isinstance(asked, Mapping):
        listed = {k: v if isinstance(v, list | tuple) else [v] for k, v in asked.items()}
        items = [f"{key}={'|'.join(map(as_text, values))}" for key, values in listed.items()]
    else:
        joined = ",".join(map(str, asked)) if isinstance(asked, list | tuple) else str(asked or "")
        items = [item for item in joined.split(",") if item.strip()]
    pairs = [item.partition("=") for item in items]
    ranges = {setting_name(key): text.strip() for key, _, text in pairs}
    if len(ranges) < len(pairs) or not all(ranges.values()):
        raise InputError("--search takes each setting once, as KEY=LOW..HIGH or KEY=A|B|C.")
    return ranges


def _dimension(recipe: Recipe, key: str, text: str, default: Any) -> Choice | Range:
    ends = re.fullmatch(r"([^|]+?)\.\.([^|]+)", text)
    values = [value.strip() for value in (ends.groups() if ends else text.split("|"))]
    checked = [recipe.replace(**{key: value}).given.get(key) for value in values]
    if not ends:
        return Choice(tuple(dict.fromkeys(values)))
    low, high = checked
    if not (type(low) is type(high) and type(low) in (int, float) and low < high):  # type: ignore[operator]
        raise InputError(f"{key}={text} is not a range from a number up to a larger one.")
    decay = default[1] / default[0] if isinstance(default, tuple) and default[0] else None
    return Range(low, high, type(low) is int, decay)  # type: ignore[arg-type]


def _rounded(value: float, digits: int = DIGITS) -> float:
    return value and round(value, digits - 1 - math.floor(math.log10(value)))
