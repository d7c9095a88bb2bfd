"""What the meter found, as tables and as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from steadygrad.meter.error_plot import error_plot
from steadygrad.meter.setup import MeterSetup
from steadygrad.meter.split import Split
from steadygrad.meter.statistics import LEVEL, Estimate, GradientError
from steadygrad.recipes.settings import SETTINGS
from steadygrad.recipes.values import as_text
from steadygrad.reports.plots import png_bytes
from steadygrad.reports.tables import Cell, Result, Table, format_cell
from steadygrad.storage.files import write_atomically, write_json, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Spent(NamedTuple):
    batches: int
    steps: int
    value_steps: int | None  # None if nothing needs it
    psi_steps: int | None
    split_states: int


@dataclass(repr=False)
class Reading(Result):
    title: str
    setup: MeterSetup
    scores: list[GradientError]
    splits: list[Split] | None
    target_size: Estimate
    obstacle: str | None  # why the target is not exact, if it is not
    spent: Spent
    truncated: bool
    folder: Path | None = None

    @property
    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for index, (recipe, score) in enumerate(zip(self.setup.rows, self.scores, strict=True)):
            names = "variance", "bias2", "mse", "cosine", "cut"
            row = {"name": str(recipe), **_fields({name: getattr(score, name) for name in names})}
            row["biased"] = score.p_value <= LEVEL or recipe.fit_first
            row |= {"p_value": score.p_value, "detectable_bias": score.detectable_bias}
            rows.append(row | {"split": self.splits and _fields(self.splits[index]._asdict())})
        return rows

    def to_json(self) -> dict[str, Any]:
        shared = self.setup.shared
        return {
            "rows": self.rows,
            "policy": self._policy(),
            "target": {"exact": self.obstacle is None, **_fields({"norm": self.target_size})},
            **{
                key: getattr(shared, key)
                for key in ("gamma", "discount_gradient", "batch_episodes")
            },
            **self.spent._asdict(),
            "notes": self._notes(),
            "plot": self.folder and str(self.folder / "error.png"),
        }

    def table(self) -> Table:
        rows: list[list[Cell]] = []
        for recipe, score in zip(self.setup.rows, self.scores, strict=True):
            verdict = "yes" if score.p_value <= LEVEL else "by design" if recipe.fit_first else "no"
            error, parts = (score.mse, score.cut), (score.variance, score.bias2, score.cosine)
            cells = [*map(_text, error), verdict, *map(_text, parts)]
            rows.append([str(recipe), *cells, score.detectable_bias])
        columns = "recipe", "mse", "cut", "biased", "variance", "bias²", "cosine", "detectable bias"
        return Table(columns, rows, self.title, self._notes())

    def tables(self) -> list[Table]:
        if self.splits is None:
            return [self.table()]
        pairs = zip(self.setup.rows, self.splits, strict=True)
        rows = [[str(recipe), *map(_text, split)] for recipe, split in pairs]
        title = f"The variance of one step's gradient, from {self.spent.split_states:,} states"
        return [self.table(), Table(("recipe", *Split._fields), rows, title)]

    def plot(self) -> Figure:
        labels = map(str, self.setup.rows)
        size, episodes = self.target_size.value, self.setup.batch_shape.num_envs
        rows = list(zip(labels, self.scores, strict=True))
        return error_plot(self.title, rows, episodes, self.spent.batches, size)

    def save(self, folder: Path) -> None:
        image = png_bytes(self.plot())
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        write_atomically(folder / "error.png", image)
        write_json(folder / "variance.json", self.to_json())

    def _policy(self) -> dict[str, Any]:
        """The run or the recipe that the frozen policy comes from, and its settings."""
        run, settings = self.setup.run, self.setup.policy_settings
        return {
            "run": str(run) if run else None,
            "recipe": None if run else str(self.setup.shared),
            "settings": ",".join(f"{key}={as_text(value)}" for key, value in settings.items()),
        }

    def _notes(self) -> list[str]:
        spent, setup = self.spent, self.setup
        target = "exact" if self.obstacle is None else "an unbiased reference on the same batches"
        notes = [
            f"{spent.batches:,} batches of {setup.batch_shape.num_envs:,} episodes "
            f"({spent.steps:,} steps), with normalising off. ± gives 95% intervals, and cut is the "
            "first row's mse over this row's. "
            f"The target has length {_text(self.target_size)} and is {target}"
            f"{f', since {self.obstacle}' if self.obstacle else ''}."
        ]
        policy = self._policy()
        source = f"that of {setup.run}" if setup.run else f"a fresh one of {policy['recipe']}"
        notes.append(f"The frozen policy is {source} ({policy['settings'].replace(',', ', ')}).")
        fitted = {
            "The shared V": spent.value_steps,
            "Each row's own ψ, Q or baseline": spent.psi_steps,
        }
        if sentences := [
            f"{name} was fitted on {steps:,} other steps." if steps else f"{name} was not fitted."
            for name, steps in fitted.items()
            if steps is not None
        ]:
            notes.append(" ".join(sentences))
        if self.truncated:
            notes.append(
                "A time limit cut off some episodes. The target stops there, so a row that "
                "bootstraps past it can show a bias for that reason alone."
            )
        if unused := {
            key: None
            for recipe in setup.asked
            for key in recipe.given
            if SETTINGS[key].use == "update"
            or (SETTINGS[key].use == "fit" and not recipe.fit_first)
        }:
            notes.append(f"Only training uses {', '.join(unused)}.")
        if self.folder:
            notes.append(f"Saved error.png and variance.json in {self.folder}")
        return notes


def _fields(estimates: dict[str, Estimate | None]) -> dict[str, Any]:
    values = {name: estimate and estimate.value for name, estimate in estimates.items()}
    return values | {f"{name}_ci": e and [e.low, e.high] for name, e in estimates.items()}


def _text(estimate: Estimate | None) -> str:
    if estimate is None:
        return format_cell(None)
    value, low, high = estimate
    half = max(high - value, value - low)
    if half <= 1e-6 * abs(value):
        return _short(value)
    if half >= abs(value):
        return f"{_short(value)} ± {_short(half)}"
    share = half / abs(value)
    return f"{_short(value)} ± {share:.0%}" if share >= 0.01 else f"{_short(value)} ± <1%"


def _short(number: float) -> str:
    return f"{number:.3g}" if abs(number) >= 1e5 else format_cell(number)
