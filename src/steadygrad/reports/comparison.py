"""Several recipes over several seeds: the result of `compare` and `report`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.envs.info import SUCCESS
from steadygrad.errors import InputError
from steadygrad.reports import comparison_tables as tables
from steadygrad.reports.aggregate import Aggregate
from steadygrad.reports.aggregate.tables import aggregate_table, aggregate_verdict, detail_tables
from steadygrad.reports.differences import Difference, Pairs, pairwise_differences
from steadygrad.reports.frames import log_frame
from steadygrad.reports.plots import png_bytes
from steadygrad.reports.seed_groups import SeedGroup, by_conditions, group_seeds
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Result, Table, data_url, format_cell
from steadygrad.reports.verdict import caveats, verdict
from steadygrad.runs.destination import REPORT_FILES
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.history import History
from steadygrad.storage.files import write_together, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MOST_SEEDS_PRINTED = 20  # over all rows; the saved files list every seed


@dataclass(repr=False, eq=False)
class Comparison(Result):
    """A row for each recipe in the order given, their differences, and a verdict in plain words."""

    rows: list[SeedGroup]
    differences: list[Difference]
    aggregate: Aggregate | None  # if the rows cover several environments
    caveats: list[str]
    notes: list[str]  # from the caller
    files: list[Path] = field(default_factory=list)
    # `compare` fills these in, with `train`'s result for each seed. `report` trains nothing.
    runs: list[Any] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_histories(cls, histories: Sequence[History], notes: Sequence[str] = ()) -> Comparison:
        """Compare seeds, grouped by label. Any notes are added to the verdict."""
        if not histories:
            raise InputError("There are no runs to compare.")
        groups, assumed = group_seeds(histories)
        aggregate, remarks = Aggregate.from_groups(groups), [*caveats(groups), *assumed]
        if len(by_conditions(groups)) > 1 and not aggregate:
            remarks.append("Rows are compared only if they share an environment and a budget.")
        return cls(groups, pairwise_differences(groups), aggregate, remarks, list(notes))

    @classmethod
    def across_envs(cls, results: Sequence[Comparison]) -> Comparison | None:
        """One report on them all, saved in the folder that holds theirs."""
        seeds = [seed.history for result in results for row in result.rows for seed in row.seeds]
        notes = [f"{result.title}: {note}" for result in results for note in result.notes]
        overall = cls.from_histories(seeds, notes)
        if not overall.aggregate:
            return None
        overall.save(results[0].files[0].parent.parent)
        return overall

    @property
    def verdict(self) -> str:
        pairs, comparable = Pairs(self.differences), by_conditions(self.rows)
        lines = [aggregate_verdict(self.aggregate)] if self.aggregate else []
        for conditions, groups in comparable.items():
            if text := verdict(groups, pairs):
                lines.append(f"On {conditions}: {text}" if len(comparable) > 1 else text)
        return "\n".join([*lines, *self.caveats, *self.notes])

    @property
    def title(self) -> str:
        if self.aggregate:
            return f"{len(self.aggregate.scales)} environments"
        first, *others = by_conditions(self.rows)
        return "Several environments or budgets" if others else str(first)

    def table(self) -> Table:
        """All the rows in one table."""
        if len(shown := self.tables()) == 1:
            return shown[0]
        table = tables.recipe_table(self.rows, Pairs(self.differences), each_seed=False)
        return replace(table, title=self.title, notes=self.verdict.splitlines())

    def tables(self) -> list[Table]:
        *others, last = self._ranked_tables(sum(row.n for row in self.rows) <= MOST_SEEDS_PRINTED)
        if self.files:
            names = ", ".join(file.name for file in self.files)
            last = replace(last, notes=[*last.notes, f"Saved in {self.files[0].parent}: {names}"])
        return [*others, last]

    def plot(self) -> Figure:
        """The learning curves and the scores, as a Matplotlib figure."""
        from steadygrad.reports.plots.aggregate import plot_aggregate
        from steadygrad.reports.plots.comparison import plot_comparison

        if self.aggregate:
            return plot_aggregate(self.aggregate, self.rows)
        return plot_comparison(self.rows)

    def frame(self, log: str = "episodes") -> DataFrame:
        """One log of all the runs that `compare` trained, as a pandas data frame."""
        if not self.runs:
            raise InputError(f"A report has no logs. Its figures are in {REPORT_FILES[1]}.")
        return log_frame([RunFolder(run.dir) for run in self.runs], log)

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": [_group_json(group) for group in self.rows],
            "differences": [_difference_json(pair) for pair in self.differences],
            **({"aggregate": self.aggregate.to_json()} if self.aggregate else {}),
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

    def _ranked_tables(self, each_seed: bool) -> list[Table]:
        """The aggregate, if any, and a table for each environment and budget, under its verdict."""
        pairs = Pairs(self.differences)
        *others, last = shown = [
            replace(
                tables.recipe_table(groups, pairs, each_seed=each_seed),
                title=str(conditions),
                lead=verdict(groups, pairs),
            )
            for conditions, groups in by_conditions(self.rows).items()
        ]
        last = replace(last, notes=[*self.caveats, *self.notes, tables.legend(shown)])
        return [*([aggregate_table(self.aggregate)] if self.aggregate else []), *others, last]

    def _render(self) -> tuple[bytes, bytes, bytes, bytes]:
        png = png_bytes(self.plot())
        details = detail_tables(self.aggregate) if self.aggregate else []
        if self.differences:
            details.append(tables.pair_table(self.differences))
        markdown = "\n".join(t.markdown() for t in (*self._ranked_tables(True), *details))
        page = self._page(png, [*details, tables.seed_table(self.rows)])
        return markdown.encode(), tables.data_table(self.rows).csv().encode(), png, page.encode()

    def _page(self, png: bytes, details: Sequence[Table]) -> str:
        """One HTML file that needs no other file, script or network."""
        import jinja2

        first, *others = self._ranked_tables(each_seed=False)
        headline = ""
        if self.aggregate or not others:  # its verdict is the page's, and goes above the picture
            headline, first = (
                first.lead,
                replace(first, lead="", title=first.title if others else ""),
            )
        source = Path(__file__).with_name("page.html.jinja").read_text("utf-8")
        return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
            title=format_cell(self.title),
            verdict=format_cell(headline),
            caveats=[format_cell(caveat) for caveat in self.caveats],
            picture=data_url(png, "image/png"),
            tables=[first, *others],
            details=[(table.title, replace(table, title="")) for table in details],
        )


def _summary_json(per_seed: Sequence[float | None]) -> dict[str, Any]:
    summary = Summary.from_values(per_seed)
    interval = summary.ci and list(summary.ci)
    return {"mean": summary.mean, "sd": summary.sd, "ci": interval, "per_seed": list(per_seed)}


def _group_json(group: SeedGroup) -> dict[str, Any]:
    info = {key: _summary_json(values) for key, values in group.info.items()}
    has_best = any(score is not None for score in group.best_scores)
    return {
        "name": group.name,
        "n": group.n,
        "metric": group.metric,
        **_summary_json(group.per_seed),
        "final": _summary_json([seed.final for seed in group.seeds]),
        "auc": _summary_json([seed.auc for seed in group.seeds]),
        "wobble": group.wobble,
        "steps": group.steps,
        "episodes": group.episodes,
        **asdict(group.conditions),
        "seeds": [
            {name: getattr(history, name) for name in ("seed", "status", "score", "final_return")}
            | {"steps": history.steps_used, "episodes": history.episodes_used}
            for history in (seed.history for seed in group.seeds)
        ],
        "learns": group.learns,
        "best": _summary_json(group.best_scores) if has_best else None,
        "success": info.get(SUCCESS.column),
        "info": info,
    }


def _difference_json(pair: Difference) -> dict[str, Any]:
    fields = asdict(pair)
    gap = fields.pop("gap")
    return {**fields, **gap, "ci": list(pair.gap.ci), "finding": pair.finding}
