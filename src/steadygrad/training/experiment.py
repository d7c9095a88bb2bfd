"""Many arms and seeds at once: their folders, their threads and their failures."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from steadygrad.errors import InputError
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


def run_experiment(
    arms: Sequence[Arm],
    seeds: range,
    out: Path | None,
    name: str,
    control: Control,
    described: bool,
    placement: Placement,
) -> Outcome:
    """Train every arm on every seed. Nothing is written until all has been checked and compiled.

    Without `out`, an interrupted run is only taken up if text `described` all of it: two Python
    objects can look alike in the settings, and differ.
    """
    jobs = _jobs(arms, seeds)
    planned = {j.place: j.arm.settings(j.seed) | {"arm": arms.index(j.arm)} for j in jobs}
    if out is not None:
        destination.check_destination(out, planned)
    elif described:
        out = destination.unfinished_destination(name, planned)
    pending = [job for job in jobs if not out or not _has_finished(out, job)]

    control.progress.begin([str(arm.recipe) for arm in arms], len(seeds))
    began = time.perf_counter()
    waves = placement.prepare(jobs, pending)
    compiled = time.perf_counter()

    out = out or destination.claim_destination(name)
    destination.check_destination(out, planned)
    folders = {job: RunFolder(out / job.place) for job in jobs}
    for job in pending:
        if folders[job].settings_file.exists():  # a damaged checkpoint is bad input, said at once
            starting_point(folders[job], job.arm.fresh_state(job.seed))
            if destination.code_changed(folders[job], planned[job.place]):
                log.warning("%s continues with code that has changed.", folders[job].path)
    for job in jobs:
        folders[job].create(planned[job.place])
    outcome = Outcome(
        out, list(folders.values()), compiled - began, reused=len(jobs) - len(pending)
    )
    for job in set(jobs) - set(pending):
        control.progress.advance(str(job.arm.recipe), job.seed, 1, float("nan"))

    def train(job: Job) -> None:
        try:
            placement.train(job, folders[job], control)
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


def _jobs(arms: Sequence[Arm], seeds: range) -> list[Job]:
    if len(arms) * len(seeds) > MOST_RUNS:
        raise InputError(f"That is {len(arms) * len(seeds):,} runs; the limit is {MOST_RUNS:,}.")
    labels = [str(arm.recipe) for arm in arms]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise InputError(f"{repeated.pop()} is there twice. Give each its own label=.")
    names = [folder_name(label) for label in labels]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    folders = [Path()] if len(arms) == 1 else [Path(name) for name in names]
    # Seed by seed, so that an interrupted comparison has something of every arm.
    pairs = list(zip(arms, folders, strict=True))
    return [Job(arm, seed, folder / f"seed-{seed}") for seed in seeds for arm, folder in pairs]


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
