"""Several recipes over several seeds: the result of `compare` and `report`."""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.errors import InputError
from steadygrad.reports import comparison_tables as tables
from steadygrad.reports.plots import png_bytes
from steadygrad.reports.seed_groups import SeedGroup, by_conditions, group_seeds
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Result, Table, format_cell
from steadygrad.reports.verdict import Difference, pairwise_differences, verdict
from steadygrad.runs.destination import REPORT_FILES
from steadygrad.runs.history import History
from steadygrad.storage.files import write_together, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Comparison(Result):
    """A row for each recipe, the differences between them, and a verdict in plain words."""

    rows: list[SeedGroup]
    differences: list[Difference]
    paragraphs: list[str]
    files: list[Path] = field(default_factory=list)
    # `compare` fills these in, with `train`'s result for each seed. `report` trains nothing.
    runs: list[Any] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_histories(cls, histories: Sequence[History], notes: Sequence[str] = ()) -> Comparison:
        """Compare seeds, grouped by label. Any notes are added to the verdict."""
        if not histories:
            raise InputError("There are no runs to compare.")
        groups, caveats = group_seeds(histories)
        differences = pairwise_differences(groups)
        return cls(groups, differences, [*verdict(groups, differences), *caveats, *notes])

    @property
    def verdict(self) -> str:
        return "\n".join(self.paragraphs)

    @property
    def title(self) -> str:
        first, *others = by_conditions(self.rows)
        return "Several environments or budgets" if others else str(first)

    def table(self) -> Table:
        table = tables.recipe_table(self.rows, each_seed=True)
        paragraphs = [*table.notes, *self.paragraphs]
        if self.files:
            names = ", ".join(file.name for file in self.files)
            paragraphs.append(f"Saved in {self.files[0].parent}: {names}")
        return replace(table, title=self.title, notes=paragraphs)

    def figure(self) -> Figure:
        """The learning curves, as a Matplotlib figure."""
        from steadygrad.reports.curve_plot import plot_curves

        return plot_curves(self.rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": [_group_json(group) for group in self.rows],
            "differences": [_difference_json(pair) for pair in self.differences],
            "verdict": self.verdict,
            "files": [str(file) for file in self.files],
            **({"runs": [run.to_json() for run in self.runs]} if self.runs else {}),
            **({"seconds": self.seconds} if self.seconds else {}),
        }

    def save(self, folder: Path) -> list[Path]:
        """Write table.md, table.csv, curves.png and report.html, all of them or none."""
        folder, contents = Path(folder), self._render()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.files = [folder / name for name in REPORT_FILES]
        write_together(dict(zip(self.files, contents, strict=True)))
        return self.files

    def _render(self) -> tuple[bytes, bytes, bytes, bytes]:
        png = png_bytes(self.figure())
        pairs = [tables.pair_table(self.differences)] if self.differences else []
        summary = replace(self, files=[]).table()
        markdown = "\n".join(table.markdown() for table in (summary, *pairs))
        by_recipe = tables.recipe_table(self.rows, each_seed=False)
        details = [by_recipe, *pairs, tables.seed_table(self.rows)]
        page = self._page(png, details)
        return markdown.encode(), tables.data_table(self.rows).csv().encode(), png, page.encode()

    def _page(self, png: bytes, details: Sequence[Table]) -> str:
        """One HTML file that needs no other file, script or network."""
        import jinja2

        source = Path(__file__).with_name("page.html.jinja").read_text("utf-8")
        return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
            title=format_cell(self.title),
            verdict=map(format_cell, self.paragraphs),
            png=base64.b64encode(png).decode(),
            tables=details,
        )


def _summary_json(summary: Summary) -> dict[str, Any]:
    return {"mean": summary.mean, "sd": summary.sd, "ci": summary.ci and list(summary.ci)}


def _group_json(group: SeedGroup) -> dict[str, Any]:
    return {
        "name": group.name,
        "n": group.n,
        "metric": group.metric,
        **_summary_json(group.result),
        "per_seed": group.per_seed,
        "final": {**_summary_json(group.final), "per_seed": [seed.final for seed in group.seeds]},
        "auc": {**_summary_json(group.auc), "per_seed": [seed.auc for seed in group.seeds]},
        "wobble": group.wobble,
        "steps": group.steps,
        "episodes": group.episodes,
        **asdict(group.conditions),
        "seeds": [
            {name: getattr(history, name) for name in ("seed", "status", "score", "final_return")}
            | {"steps": history.steps_used, "episodes": history.episodes_used}
            for history in (seed.history for seed in group.seeds)
        ],
    }


def _difference_json(pair: Difference) -> dict[str, Any]:
    fields = asdict(pair)
    gap = fields.pop("gap")
    return {**fields, **gap, "ci": list(pair.gap.ci), "finding": pair.finding}
