"""Many recipes and seeds at once: their folders, their threads and their failures."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from steadygrad.envs.host import main_thread
from steadygrad.errors import InputError, RunError
from steadygrad.runs import destination
from steadygrad.runs.folder import RunFolder, find_runs, folder_name
from steadygrad.training.devices.placement import Job, Placement, Wave
from steadygrad.training.devices.threads import thread_pool
from steadygrad.training.evaluation import needs_score
from steadygrad.training.hooks import Hooks, log
from steadygrad.training.loop import starting_point
from steadygrad.training.run_spec import RunSpec

MOST_RUNS = 10_000


@dataclass
class Outcome:
    out: Path
    folders: list[RunFolder]
    compile_seconds: float = 0.0
    train_seconds: float = 0.0
    score_seconds: float = 0.0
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
    hooks: Hooks

    def run(
        self, jobs: list[Job], out: Path | None, name: str, resumable: bool, overwrite: bool
    ) -> Outcome:
        """In a folder of their own. Without `out`, it is new or one where they were interrupted."""
        if out and overwrite:
            destination.check_unlocked(out)
            return self._run(jobs, jobs, out, name, clear=out)
        if out is None and resumable and not overwrite:
            out = next(
                (o for o in destination.default_destinations(name) if _stopped_in(o, jobs)), None
            )
        if out is None:
            return self._run(jobs, jobs, None, name)
        jobs = _as_begun(jobs, out)
        destination.check_destination(out, _planned(jobs), may_extend=True)
        unproven = any(job.spec.inputs is not None for job in jobs)
        if unproven and all(_has_finished(out, job) for job in jobs):
            raise destination.old_result(out)
        return self._run(jobs, _pending(jobs, out), out, name)

    def add(self, jobs: list[Job], out: Path, clear: Path | None = None) -> Outcome:
        """In a folder that they share with other recipes. `clear` names one to empty first."""
        if clear:
            return self._run(jobs, jobs, out, clear=clear)
        jobs = _as_begun(jobs, out)
        destination.check_each_recipe(out, _planned(jobs))
        return self._run(jobs, _pending(jobs, out), out)

    def _run(
        self,
        jobs: list[Job],
        pending: list[Job],
        out: Path | None,
        name: str = "",
        clear: Path | None = None,
    ) -> Outcome:
        hooks, planned = self.hooks, _planned(jobs)
        labels = list(dict.fromkeys(str(job.spec.recipe) for job in jobs))
        hooks.progress.begin(labels, len(jobs) // len(labels))
        began = time.perf_counter()
        waves = self.placement.prepare(jobs, pending)
        compiled = time.perf_counter()

        out = out or destination.claim_destination(name)
        if clear:
            destination.clear(clear)
        else:  # another command may have come while this one compiled
            destination.check_each_recipe(out, planned, may_extend=True)
        folders = {job: RunFolder(out / job.place) for job in jobs}
        for job in pending:
            if folders[job].settings_file.exists():  # a damaged checkpoint is bad input
                starting_point(folders[job], job.spec)
                if what := destination.changed(folders[job], planned[job.place]):
                    log.warning("%s continues, although %s has changed.", folders[job].path, what)
        for job in jobs:
            folders[job].create(planned[job.place])
        for job in pending:
            folders[job] = folders[job].amend(planned[job.place])
        reused = [job for job in jobs if _has_finished(out, job)]
        outcome = Outcome(out, list(folders.values()), compiled - began, reused=len(reused))
        for job in reused:
            hooks.progress.advance(str(job.spec.recipe), job.seed, 1, float("nan"))

        def train(job: Job) -> None:
            try:
                self.placement.train(job, folders[job], hooks)
            except Exception as error:  # one seed's failure is not the others'
                outcome.errors[folders[job].path] = error
            except BaseException as error:
                hooks.stop_all(error)

        hooks.scoring_seconds.clear()
        _run_in_threads(train, waves, hooks)
        at_once = max((min(wave.threads, len(wave.jobs)) for wave in waves), default=0)
        outcome.score_seconds = sum(hooks.scoring_seconds) / max(at_once, 1)
        outcome.train_seconds = time.perf_counter() - compiled - outcome.score_seconds
        if hooks.interruption:
            log.warning("Saved in %s. The same command continues from there.", out)
            raise hooks.interruption
        return outcome


def jobs_for(specs: Sequence[RunSpec], seeds: range) -> list[Job]:
    """Every recipe on every seed, with a folder for each recipe if there are several."""
    check_count(len(specs) * len(seeds))
    labels = [str(spec.recipe) for spec in specs]
    if repeated := {label for label in labels if labels.count(label) > 1}:
        raise InputError(f"{repeated.pop()} is there twice. Give each its own label=.")
    names = [folder_name(label) for label in labels]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return jobs_in(dict(zip(specs, [""] if len(specs) == 1 else names, strict=True)), seeds)


def jobs_in(folders: dict[RunSpec, str], seeds: Sequence[int]) -> list[Job]:
    """Seed by seed, so that an interrupted comparison has something of every recipe."""
    return [Job(spec, s, Path(name, f"seed-{s}")) for s in seeds for spec, name in folders.items()]


def check_count(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"That is {runs:,} runs; the limit is {MOST_RUNS:,}.")


def _planned(jobs: list[Job]) -> destination.Planned:
    order = {spec: number for number, spec in enumerate(dict.fromkeys(job.spec for job in jobs))}
    return {job.place: job.spec.settings(job.seed) | {"arm": order[job.spec]} for job in jobs}


def _as_begun(jobs: list[Job], out: Path) -> list[Job]:
    """All the seeds of a recipe keep the defaults under which its first one began."""
    specs = {}
    for spec, folder in {job.spec: job.place.parent for job in jobs}.items():
        stored = [run for run in find_runs(out / folder) if run.path.parent == out / folder]
        specs[spec] = spec.as_begun(stored[0].settings) if stored else spec
    return [job._replace(spec=specs[job.spec]) for job in jobs]


def _stopped_in(out: Path, jobs: list[Job]) -> bool:
    try:
        return destination.was_interrupted(out, _planned(_as_begun(jobs, out)))
    except InputError:
        return False


def _has_finished(out: Path, job: Job) -> bool:
    run, budget = RunFolder(out / job.place), asdict(job.spec.budget)
    return run.status().status == "finished" and not destination.has_smaller_budget(run, budget)


def _pending(jobs: list[Job], out: Path) -> list[Job]:
    """Those with steps to train, or a score to play for."""

    def is_pending(job: Job) -> bool:
        if not _has_finished(out, job):
            return True
        folder = RunFolder(out / job.place)
        folder.episodes()  # a damaged log is bad input
        return (
            needs_score(folder.status().score, job.spec.evaluation.episodes)
            and folder.checkpoint_files[0].exists()
        )

    return list(filter(is_pending, jobs))


def _run_in_threads(train: Callable[[Job], None], waves: list[Wave], hooks: Hooks) -> None:
    with hooks.catching_signals():
        for jobs, threads in waves:
            if threads == 1:
                for job in jobs:
                    train(job)
                continue
            server = main_thread.Server()
            pool = thread_pool(threads, server.attach)
            try:
                server.serve_until_done([pool.submit(train, job) for job in jobs])
            except BaseException:
                hooks.stopping.set()
                raise
            finally:
                pool.shutdown(wait=False)
