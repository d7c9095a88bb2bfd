"""Recipes that differ in one setting, and the axis for that setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from steadygrad.recipes.values import as_text
from steadygrad.reports.seed_groups import SeedGroup

LOG_RATIO = 8  # values that span this factor get a log axis
DEFAULT = "default"


@dataclass(frozen=True)
class Sweep:
    """The setting, and by label each recipe's value of it."""

    setting: str
    texts: dict[str, str]
    numbers: dict[str, float]  # of those that give the setting; empty unless all are numbers

    @classmethod
    def from_groups(cls, recipes: Sequence[SeedGroup]) -> Sweep | None:
        given = {group.label: group.seeds[0].history.recipe or {} for group in recipes}
        keys = {key for settings in given.values() for key in settings} - {"label"}
        columns = {
            key: {label: _text(own[key]) if key in own else DEFAULT for label, own in given.items()}
            for key in keys
        }
        varied = [key for key, texts in columns.items() if len(set(texts.values())) > 1]
        if len(varied) != 1 or varied == ["name"]:
            return None
        (setting,), texts = varied, columns[varied[0]]
        if len(set(texts.values())) < len(texts):
            return None
        values = {label: _number(own[setting]) for label, own in given.items() if setting in own}
        numbers = {label: value for label, value in values.items() if value is not None}
        numeric = len(set(numbers.values())) == len(values) > 1
        return cls(setting, texts, numbers if numeric else {})


def scale_axis(axes: Axes, values: Sequence[float]) -> None:
    """Make x logarithmic if the values span a wide ratio, or their distances from 1 do."""
    low, high = min(values), max(values)
    least = min((value for value in values if value > 0), default=high)
    if low >= 0.5 and high < 1 and 1 - low >= LOG_RATIO * (1 - high):
        axes.set_xscale("logit")
        axes.set_xticks([x for x in (0.5, 0.9, 0.99, 0.999, 0.9999) if low <= x <= high])
    elif low == 0 and high >= LOG_RATIO * least:
        axes.set_xscale("symlog", linthresh=least, linscale=0.7)
    elif low > 0 and high >= LOG_RATIO * low:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high >= 50 * low else (1, 3)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")


def _text(value: Any) -> str:
    return as_text(tuple(value) if isinstance(value, list) else value)


def _number(value: Any) -> float | None:
    """A number, or the start of a schedule."""
    match value:
        case bool():
            return None
        case (float(start), float()) | (float(start) | int(start)):
            return float(start)
    return None
