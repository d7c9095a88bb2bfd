"""What `train` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from steadygrad.errors import InputError, redacted
from steadygrad.policies.policy import Policy
from steadygrad.reports.tables import Result, Table
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.history import History, Status
from steadygrad.runs.policy_file import load_policy
from steadygrad.training.experiment import Outcome

FIGURES = "seed", "status", "steps", "episodes", "score", "final_return"


@dataclass(eq=False)
class Run:
    """One seed."""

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
        if error and (problem := redacted(str(error))) not in notes:  # it could not be written down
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


def runs_of(outcome: Outcome, network: Any = None) -> list[Run]:
    return [
        Run.from_folder(folder, outcome.errors.get(folder.path), network)
        for folder in outcome.folders
    ]


def reuse_notes(outcome: Outcome) -> list[str]:
    counted = f"{outcome.reused} of {len(outcome.folders)} runs in {outcome.out}"
    return [f"{counted} had already finished, and were not trained again."] * bool(outcome.reused)


def seconds_of(outcome: Outcome, total: float) -> dict[str, float]:
    parts = {"compile": outcome.compile_seconds, "train": outcome.train_seconds}
    return {"total": total, **parts, "score": outcome.score_seconds}


@dataclass(repr=False, eq=False)
class Training(Result):
    """The runs of one recipe. With a single seed, its `policy` and figures are here too."""

    runs: list[Run]
    out: Path
    seconds: dict[str, float]
    notes: list[str]
    failed: bool = False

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
        notes = [f"Seed {run.seed}: {note}" for run in self.runs for note in run.notes]
        if played := sorted({run.score_episodes for run in self.runs} - {0}):
            count = " to ".join(map(str, dict.fromkeys((played[0], played[-1]))))
            notes.insert(
                0,
                f"score: the final policy's mean return on {count} fresh "
                f"episode{'' if count == '1' else 's'}. final return: the mean in the last tenth "
                "of training.",
            )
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
