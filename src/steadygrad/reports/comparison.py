"""Several arms over several seeds: the result of `compare` and `report`."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.errors import InputError
from steadygrad.reports import comparison_tables as tables
from steadygrad.reports.plots import png_bytes
from steadygrad.reports.seed_groups import Arm, by_contest, episodes_used, gather
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Result, Table
from steadygrad.reports.verdict import Difference, pairwise_differences, verdict
from steadygrad.runs.destination import REPORT_FILES
from steadygrad.runs.files import write_together, writing
from steadygrad.runs.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from steadygrad.commands.train.result import Run
    from steadygrad.training.experiment import Outcome


@dataclass(repr=False, eq=False)
class Comparison(Result):
    """A row for each arm, the differences between them, and a verdict in plain words."""

    rows: list[Arm]
    differences: list[Difference]
    paragraphs: list[str]
    files: list[Path] = field(default_factory=list)
    # `compare` fills these in; `report` trains nothing.
    runs: list["Run"] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_histories(
        cls, histories: Sequence[History], notes: Sequence[str] = ()
    ) -> "Comparison":
        """Compare seeds, grouped by label. Any notes are added to the verdict."""
        if not histories:
            raise InputError("There are no runs to compare.")
        arms, caveats = gather(histories)
        differences = pairwise_differences(arms)
        return cls(arms, differences, [*verdict(arms, differences), *caveats, *notes])

    @classmethod
    def saved(cls, outcome: "Outcome", began: float) -> "Comparison":
        """Of runs that have just trained, with its files beside them. The command `began` then."""
        from steadygrad.commands.train.result import reuse_notes, runs_of, seconds_of

        runs = runs_of(outcome)
        notes = [f"{r.history.label}, seed {r.seed}: {note}" for r in runs for note in r.notes]
        histories = [replace(run.history, status=run.status) for run in runs]
        comparison = cls.from_histories(histories, notes + reuse_notes(outcome))
        comparison.save(outcome.out)
        comparison.seconds = seconds_of(outcome, time.perf_counter() - began)
        comparison.runs, comparison.failed = runs, bool(outcome.errors)
        return comparison

    @property
    def verdict(self) -> str:
        return "\n".join(self.paragraphs)

    @property
    def title(self) -> str:
        contests = list(by_contest(self.rows))
        return str(contests[0]) if len(contests) == 1 else "Several environments or budgets"

    def table(self) -> Table:
        table = tables.arm_table(self.rows, each_seed=True)
        paragraphs = [*table.notes, *self.paragraphs]
        if self.files:
            names = ", ".join(file.name for file in self.files)
            paragraphs.append(f"Saved in {self.files[0].parent}: {names}")
        return replace(table, title=self.title, notes=paragraphs)

    def figure(self) -> "Figure":
        """The learning curves, as a Matplotlib figure."""
        from steadygrad.reports.curve_plot import plot_curves

        return plot_curves(self.rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": [_arm_json(arm) for arm in self.rows],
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
        from steadygrad.reports.page import render_page

        png = png_bytes(self.figure())
        pairs = [tables.pair_table(self.differences)] if self.differences else []
        summary = replace(self, files=[]).table()
        markdown = "\n".join(table.markdown() for table in (summary, *pairs))
        details = [
            tables.arm_table(self.rows, each_seed=False),
            *pairs,
            tables.seed_table(self.rows),
        ]
        page = render_page(self.title, self.paragraphs, png, details)
        return markdown.encode(), tables.data_table(self.rows).csv().encode(), png, page.encode()


def _summary_json(summary: Summary) -> dict[str, Any]:
    return {"mean": summary.mean, "sd": summary.sd, "ci": summary.ci and list(summary.ci)}


def _arm_json(arm: Arm) -> dict[str, Any]:
    return {
        "name": arm.name,
        "n": arm.n,
        "metric": arm.metric,
        **_summary_json(arm.result),
        "per_seed": arm.per_seed,
        "final": {**_summary_json(arm.final), "per_seed": [seed.final for seed in arm.seeds]},
        "auc": {**_summary_json(arm.auc), "per_seed": [seed.auc for seed in arm.seeds]},
        "wobble": arm.wobble,
        "steps": arm.steps,
        "episodes": arm.episodes,
        **asdict(arm.contest),
        "seeds": [
            {
                "seed": history.seed,
                "status": history.status,
                "score": history.score,
                "final_return": history.final_return,
                "steps": history.steps_used,
                "episodes": episodes_used(history),
            }
            for history in (seed.history for seed in arm.seeds)
        ],
    }


def _difference_json(pair: Difference) -> dict[str, Any]:
    fields = asdict(pair)
    gap = fields.pop("gap")
    return {**fields, **gap, "ci": list(pair.gap.ci), "finding": pair.finding}
