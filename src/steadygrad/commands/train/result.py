"""What `train` and `compare` return, made from the runs' folders."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from steadygrad.errors import InputError, redacted
from steadygrad.policies.policy import Policy
from steadygrad.policies.policy_file import load_policy
from steadygrad.reports.comparison import Comparison
from steadygrad.reports.tables import Result, Table
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.history import History, Status
from steadygrad.training.experiment import Outcome

FIGURES = "seed", "status", "steps", "episodes", "score", "final_return"


@dataclass(eq=False)
class Run:
    """The result of one seed."""

    seed: int
    dir: Path
    status: Status
    steps: int
    episodes: int
    score: float | None  # the final policy's mean return on fresh episodes
    score_episodes: int
    final_return: float | None
    notes: list[str]
    history: History = field(repr=False)
    network: Any = field(default=None, repr=False)

    @classmethod
    def from_folder(cls, folder: RunFolder, error: Exception | None, network: Any = None) -> Self:
        history, status = folder.history(), folder.status()
        state, notes = status.status, status.notes
        if error and (problem := redacted(str(error))) not in notes:  # status.json lacks it
            state, notes = "failed", [*notes, problem]
        return cls(
            seed=folder.settings["seed"],
            dir=folder.path,
            status=state,
            steps=history.steps_used or 0,
            episodes=len(history.returns),
            score=history.score,
            score_episodes=status.score.episodes if status.score else 0,
            final_return=history.final_return,
            notes=notes,
            history=history,
            network=network,
        )

    @cached_property
    def policy(self) -> Policy:
        return Policy(load_policy(RunFolder(self.dir).policy_file, self.network)[0])

    def __fspath__(self) -> str:
        return str(self.dir)

    def to_json(self) -> dict[str, Any]:
        names = *FIGURES, "score_episodes", "notes"
        where = {"recipe": self.history.label, "dir": str(self.dir)}
        return where | {name: getattr(self, name) for name in names}


@dataclass(repr=False, eq=False)
class Training(Result):
    """The runs of one recipe. With a single seed, its `policy` and figures are here too."""

    runs: list[Run]
    out: Path
    seconds: dict[str, float]
    notes: list[str]
    failed: bool = False

    @classmethod
    def from_outcome(cls, outcome: Outcome, began: float, network: Any = None) -> Self:
        """`began` is the command's start, by `time.perf_counter`."""
        folders, errors, notes = outcome.folders, outcome.errors, []
        runs = [Run.from_folder(folder, errors.get(folder.path), network) for folder in folders]
        if outcome.reused:
            counted = f"{outcome.reused} of {len(runs)} runs in {outcome.out}"
            notes.append(f"{counted} had already finished, and were not trained again.")
        seconds = {"total": time.perf_counter() - began, "compile": outcome.compile_seconds}
        seconds |= {"train": outcome.train_seconds, "score": outcome.score_seconds}
        return cls(runs, outcome.out, seconds, notes, bool(errors))

    def __getattr__(self, name: str) -> Any:
        if name not in ("policy", "dir", *FIGURES):
            raise AttributeError(name)
        if len(self.runs) > 1:
            raise InputError(
                f"There are {len(self.runs)} seeds. Use .runs[0].{name} for the first."
            )
        return getattr(self.runs[0], name)

    def __fspath__(self) -> str:
        return str(self.out)

    def table(self) -> Table:
        first, spent = self.runs[0].history, self.seconds
        rows = [
            (str(r.seed), r.status, r.steps, r.episodes, r.score, r.final_return) for r in self.runs
        ]
        notes = []
        if played := sorted({run.score_episodes for run in self.runs} - {0}):
            count = " to ".join(map(str, dict.fromkeys((played[0], played[-1]))))
            episodes = "episode" if count == "1" else "episodes"
            notes.append(
                f"score: the final policy's mean return on {count} fresh {episodes}. final return: "
                "the mean in the last tenth of training."
            )
        notes += [f"Seed {run.seed}: {note}" for run in self.runs for note in run.notes]
        timing = f"Trained in {spent['train']:.1f} s, after {spent['compile']:.1f} s of compiling."
        return Table(
            ("seed", "status", "steps", "episodes", "score", "final return"),
            rows,
            f"{first.label} on {first.env}",
            [*notes, *self.notes, f"{timing} Saved in {self.out}"],
        )

    def to_json(self) -> dict[str, Any]:
        runs = [run.to_json() for run in self.runs]
        return {"runs": runs, "seconds": self.seconds, "out": str(self.out), "notes": self.notes}


def save_comparison(outcome: Outcome, began: float) -> Comparison:
    """Compare runs that have just trained, and write the report beside them."""
    trained = Training.from_outcome(outcome, began)
    notes = [f"{r.history.label}, seed {r.seed}: {note}" for r in trained.runs for note in r.notes]
    histories = [replace(run.history, status=run.status) for run in trained.runs]
    comparison = Comparison.from_histories(histories, notes + trained.notes)
    comparison.save(outcome.out)
    comparison.runs, comparison.failed = trained.runs, trained.failed
    comparison.seconds = trained.seconds | {"total": time.perf_counter() - began}
    return comparison
