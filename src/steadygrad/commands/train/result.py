"""What `train` and `compare` return, made from the runs' folders."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from steadygrad.commands.load import load
from steadygrad.envs.info import info_title
from steadygrad.errors import InputError, RunError, redacted
from steadygrad.policies.policy import Policy
from steadygrad.reports.comparison import Comparison
from steadygrad.reports.frames import log_frame
from steadygrad.reports.plots import png_bytes
from steadygrad.reports.plots.training import plot_training
from steadygrad.reports.tables import Result, Table
from steadygrad.runs.baselines import Baseline, save_baselines
from steadygrad.runs.destination import PICTURE, is_our_picture
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.history import History, Status
from steadygrad.storage.files import write_atomically
from steadygrad.training.experiment import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

FIGURES = "seed", "status", "steps", "episodes", "score", "final_return"
OF_BEST = "best_step", "best_score"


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
    best_step: int | None  # where the best policy in the evaluations was found
    best_score: float | None  # on the episodes of the score
    info: dict[str, float]  # means over those episodes, for the final policy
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
            best_step=status.best.step if status.best else None,
            best_score=history.best_score,
            info=dict(history.info),
            notes=notes,
            history=history,
            network=network,
        )

    @cached_property
    def policy(self) -> Policy:
        return load(self.dir, self.network)

    @cached_property
    def best_policy(self) -> Policy:
        return load(self.dir, self.network, best=True)

    def frame(self, log: str = "episodes") -> DataFrame:
        """The log of episodes, metrics, evaluations or the callback, as a pandas data frame."""
        return log_frame([RunFolder(self.dir)], log)

    def plot(self) -> Figure:
        return plot_training([RunFolder(self.dir)])

    def __fspath__(self) -> str:
        return str(self.dir)

    def to_json(self) -> dict[str, Any]:
        names = *FIGURES, *OF_BEST, "info", "score_episodes", "notes"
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
        if name not in ("policy", "best_policy", "dir", "info", *FIGURES, *OF_BEST):
            raise AttributeError(name)
        if len(self.runs) > 1:
            raise InputError(
                f"There are {len(self.runs)} seeds. Use .runs[0].{name} for the first."
            )
        return getattr(self.runs[0], name)

    def __fspath__(self) -> str:
        return str(self.out)

    def frame(self, log: str = "episodes") -> DataFrame:
        """One log of all the seeds, as a pandas data frame."""
        return log_frame([RunFolder(run.dir) for run in self.runs], log)

    def plot(self) -> Figure:
        """The return and the diagnostics of each seed, as a Matplotlib figure."""
        return plot_training([RunFolder(run.dir) for run in self.runs])

    def save_picture(self) -> None:
        try:
            if (file := self.out / PICTURE).exists() and not is_our_picture(file):
                raise InputError(f"{file} is a file of your own.")
            write_atomically(file, png_bytes(self.plot()))
        except (InputError, RunError) as error:  # the runs themselves are safe
            self.notes.append(f"There is no picture. {error}")

    def table(self) -> Table:
        first, spent = self.runs[0].history, self.seconds
        has_best = any(run.best_step for run in self.runs)
        keys = list(dict.fromkeys(key for run in self.runs for key in run.info))
        columns = ["seed", "status", "steps", "episodes", "score", "final return"]
        columns += ["best score", "at step"] if has_best else []
        columns += map(info_title, keys)
        rows: list[list[Any]] = [
            [str(r.seed), r.status, r.steps, r.episodes, r.score, r.final_return]
            + ([r.best_score, r.best_step] if has_best else [])
            + [r.info.get(key) for key in keys]
            for r in self.runs
        ]
        notes = []
        if played := sorted({run.score_episodes for run in self.runs} - {0}):
            count = " to ".join(map(str, dict.fromkeys((played[0], played[-1]))))
            episodes = "episode" if count == "1" else "episodes"
            where = f" of {first.eval_env}" if first.eval_env else ""
            legend = f"score: the final policy's mean return on {count} fresh {episodes}{where}. "
            if has_best:
                legend += "best score: that of the policy that led in the evaluations (--best). "
            notes.append(f"{legend}final return: the mean in the last tenth of training.")
        notes += [f"Seed {run.seed}: {note}" for run in self.runs for note in run.notes]
        timing = f"Trained in {spent['train']:.1f} s, after {spent['compile']:.1f} s of compiling."
        return Table(
            columns,
            rows,
            f"{first.label} on {first.env}",
            [*notes, *self.notes, f"{timing} Saved in {self.out}"],
        )

    def to_json(self) -> dict[str, Any]:
        runs = [run.to_json() for run in self.runs]
        return {"runs": runs, "seconds": self.seconds, "out": str(self.out), "notes": self.notes}


def save_comparison(
    outcome: Outcome, began: float, baselines: Sequence[Baseline] = ()
) -> Comparison:
    """Compare runs that have just trained, and write the report beside them."""
    trained = Training.from_outcome(outcome, began)
    notes = [f"{r.history.label}, seed {r.seed}: {note}" for r in trained.runs for note in r.notes]
    histories = [replace(run.history, status=run.status) for run in trained.runs]
    histories += [baseline.history(histories[0]) for baseline in baselines]
    save_baselines(outcome.out, baselines)
    comparison = Comparison.from_histories(histories, notes + trained.notes)
    comparison.save(outcome.out)
    comparison.runs, comparison.failed = trained.runs, trained.failed
    comparison.seconds = trained.seconds | {"total": time.perf_counter() - began}
    return comparison
