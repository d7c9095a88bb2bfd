"""Where a command's runs train: on the CPU's cores, or batched on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from steadygrad.runs.folder import RunFolder
from steadygrad.training import machine
from steadygrad.training.arm import Arm
from steadygrad.training.cohort import Cohort, Member
from steadygrad.training.control import Control
from steadygrad.training.engines import Engine
from steadygrad.training.loop import Loop, starting_point


class Job(NamedTuple):
    arm: Arm
    seed: int
    place: Path  # within the output folder


class Wave(NamedTuple):
    """Jobs for this many threads. One wave ends before the next begins."""

    jobs: list[Job]
    threads: int


class Placement(ABC):
    @abstractmethod
    def prepare(self, jobs: list[Job], pending: list[Job]) -> list[Wave]:
        """Plan the pending jobs, and raise now whatever can be known to go wrong."""

    @abstractmethod
    def train(self, job: Job, folder: RunFolder, control: Control) -> None:
        """Train one seed in its folder, unless the command is stopping."""


class Local(Placement):
    """How work is shared out sets a run's last bits, so it follows all jobs, not those pending."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._engines: dict[Job, Callable[[], Engine]] = {}

    def prepare(self, jobs: list[Job], pending: list[Job]) -> list[Wave]:
        batched = machine.accelerated() and jobs[0].arm.environment.compiled
        waves = (self._in_cohorts if batched else self._on_cores)(jobs, set(pending))
        self._compile(waves)
        return waves

    def train(self, job: Job, folder: RunFolder, control: Control) -> None:
        with closing(self._engines[job]()) as engine:
            if not control.stopping.is_set():
                with folder.locked():
                    start = starting_point(folder, job.arm.fresh_state(job.seed))
                    Loop(folder, engine, start, control, job.arm.eval_episodes).run()

    def _on_cores(self, jobs: list[Job], pending: set[Job]) -> list[Wave]:
        fit = min(job.arm.seeds_that_fit for job in jobs)
        threads = min(thread_count(len(jobs), self.cores), fit)
        share = max(1, self.cores // threads)
        for job in pending:
            self._engines[job] = partial(job.arm.engine, job.seed, share, alone=threads == 1)
        return [Wave([job for job in jobs if job in pending], threads)]

    def _in_cohorts(self, jobs: list[Job], pending: set[Job]) -> list[Wave]:
        waves = []
        for arm in dict.fromkeys(job.arm for job in jobs):
            most = min(arm.seeds_that_fit, machine.most_open_runs())
            for group in _even_groups([job for job in jobs if job.arm is arm], most):
                seats = {job: seat for seat, job in enumerate(group) if job in pending}
                cohort = Cohort(arm.program, len(group), present=len(seats))
                self._engines |= {job: partial(Member, cohort, seats[job]) for job in seats}
                waves += [Wave(list(seats), len(seats))] * bool(seats)
        return waves

    def _compile(self, waves: list[Wave]) -> None:
        """Tracing holds the GIL, but XLA can compile one piece while the next is traced."""
        distinct = {job.arm.program: job for wave in waves for job in wave.jobs}.values()
        with ThreadPoolExecutor(self.cores) as pool:
            pieces = [
                pool.submit(lowered.compile)
                for job in distinct
                for lowered in job.arm.lower(self._engines[job]())
            ]
            for piece in pieces:
                piece.result()


def thread_count(jobs: int, cores: int) -> int:
    """At least one for each core, and more where that spares a last round with cores idle."""
    return next(n for n in range(min(jobs, cores), jobs + 1) if not 0 < jobs % n < cores)


def _even_groups(jobs: Sequence[Job], most: int) -> list[Sequence[Job]]:
    groups = -(-len(jobs) // most)
    return [jobs[first::groups] for first in range(groups)]
