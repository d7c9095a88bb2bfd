"""Many arms and seeds at once: their folders, their threads and their failures."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from steadygrad.errors import InputError, RunError
from steadygrad.runs import destination
from steadygrad.runs.folder import RunFolder, folder_name
from steadygrad.training.arm import Arm
from steadygrad.training.control import Control, log
from steadygrad.training.loop import starting_point
from steadygrad.training.placement import Job, Placement, Wave

MOST_RUNS = 10_000


@dataclass
class Outcome:
    out: Path
    folders: list[RunFolder]
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    errors: dict[Path, Exception] = field(default_factory=dict)
    reused: int = 0  # runs that had finished before this command

    def raise_if_all_failed(self) -> None:
        if len(self.errors) == len(self.folders):
            path, error = next(iter(self.errors.items()))
            if not isinstance(error, InputError | RunError):
                raise error
            others = f" All {len(self.errors)} runs failed." if len(self.errors) > 1 else ""
            raise RunError(f"{path}: {error}{others}") from error


@dataclass(frozen=True)
class Experiment:
    """Trains jobs. Nothing is written until all of them have been checked and compiled."""

    placement: Placement
    control: Control

    def run(self, jobs: list[Job], out: Path | None, name: str, resumable: bool) -> Outcome:
        """In a folder of their own. Without `out`, it is new or one where they were interrupted."""
        planned = _planned(jobs)
        if out is None and resumable:
            out = destination.unfinished_destination(name, planned)
        check = partial(destination.check_destination, planned=planned)
        return self._run(jobs, planned, out, name, check)

    def add(self, jobs: list[Job], out: Path) -> Outcome:
        """In a folder that they share with other arms."""
        planned = _planned(jobs)
        return self._run(jobs, planned, out, "", partial(destination.check_arms, planned=planned))

    def _run(
        self,
        jobs: list[Job],
        planned: destination.Planned,
        out: Path | None,
        name: str,
        check: Callable[[Path], None],
    ) -> Outcome:
        control = self.control
        if out is not None:
            check(out)
        pending = [job for job in jobs if not out or not _has_finished(out, job)]
        labels = list(dict.fromkeys(str(job.arm.recipe) for job in jobs))
        control.progress.begin(labels, len(jobs) // len(labels))
        began = time.perf_counter()
        waves = self.placement.prepare(jobs, pending)
        compiled = time.perf_counter()

        out = out or destination.claim_destination(name)
        check(out)
        folders = {job: RunFolder(out / job.place) for job in jobs}
        for job in pending:
            if folders[job].settings_file.exists():  # a damaged checkpoint is bad input
                starting_point(folders[job], job.arm.fresh_state(job.seed))
                if destination.code_changed(folders[job], planned[job.place]):
                    log.warning("%s continues with code that has changed.", folders[job].path)
        for job in jobs:
            folders[job].create(planned[job.place])
        reused = set(jobs) - set(pending)
        outcome = Outcome(out, list(folders.values()), compiled - began, reused=len(reused))
        for job in reused:
            control.progress.advance(str(job.arm.recipe), job.seed, 1, float("nan"))

        def train(job: Job) -> None:
            try:
                self.placement.train(job, folders[job], control)
            except Exception as error:  # one seed's failure is not the others'
                outcome.errors[folders[job].path] = error
            except BaseException as error:
                control.stop_all(error)

        _run_in_threads(train, waves, control)
        outcome.train_seconds = time.perf_counter() - compiled
        if control.interruption:
            log.warning("Saved in %s. The same command continues from there.", out)
            raise control.interruption
        return outcome


def jobs_for(arms: Sequence[Arm], seeds: range) -> list[Job]:
    """Every arm on every seed, with a folder for each arm if there are several."""
    check_count(len(arms) * len(seeds))
    labels = [str(arm.recipe) for arm in arms]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise InputError(f"{repeated.pop()} is there twice. Give each its own label=.")
    names = [folder_name(label) for label in labels]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return jobs_in(dict(zip(arms, [""] if len(arms) == 1 else names, strict=True)), seeds)


def jobs_in(folders: dict[Arm, str], seeds: Sequence[int]) -> list[Job]:
    """Seed by seed, so that an interrupted comparison has something of every arm."""
    return [Job(arm, s, Path(name, f"seed-{s}")) for s in seeds for arm, name in folders.items()]


def check_count(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"That is {runs:,} runs; the limit is {MOST_RUNS:,}.")


def _planned(jobs: list[Job]) -> destination.Planned:
    order = {arm: number for number, arm in enumerate(dict.fromkeys(job.arm for job in jobs))}
    return {job.place: job.arm.settings(job.seed) | {"arm": order[job.arm]} for job in jobs}


def _has_finished(out: Path, job: Job) -> bool:
    return RunFolder(out / job.place).status()["status"] == "finished"


def _run_in_threads(train: Callable[[Job], None], waves: list[Wave], control: Control) -> None:
    with control.catching_signals():
        for jobs, threads in waves:
            pool = ThreadPoolExecutor(threads, thread_name_prefix="seed")
            try:
                running = {pool.submit(train, job) for job in jobs}
                # A signal may land on any thread, but is only handled once this one wakes.
                while waiting := wait(running, timeout=0.2).not_done:
                    running = waiting
            except BaseException:
                control.stopping.set()
                raise
            finally:
                pool.shutdown(wait=False)
