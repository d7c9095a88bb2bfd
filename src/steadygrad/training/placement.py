"""Where a command's runs train: on the CPU's cores, or batched on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
        batched = machine.accelerated() and jobs[0].arm.environment.compiled is not None
        plan = self._in_cohorts if batched else self._on_cores
        most = {job.arm: job.arm.seeds_that_fit for job in jobs}
        # What is compiled depends on how many seeds run at once, so fewer means a new plan.
        while True:
            waves = plan(jobs, set(pending), most)
            fewer = self._limits_from_memory(waves, batched)
            if not fewer:
                return waves
            most |= fewer

    def train(self, job: Job, folder: RunFolder, control: Control) -> None:
        with closing(self._engines[job]()) as engine:
            if not control.stopping.is_set():
                with folder.locked():
                    start = starting_point(folder, job.arm.fresh_state(job.seed))
                    Loop(folder, engine, start, control, job.arm.eval_episodes).run()

    def _on_cores(self, jobs: list[Job], pending: set[Job], most: dict[Arm, int]) -> list[Wave]:
        threads = min(thread_count(len(jobs), self.cores), *most.values())
        share = max(1, self.cores // threads)
        for job in pending:
            self._engines[job] = partial(job.arm.engine, job.seed, share, alone=threads == 1)
        return [Wave([job for job in jobs if job in pending], threads)]

    def _in_cohorts(self, jobs: list[Job], pending: set[Job], most: dict[Arm, int]) -> list[Wave]:
        waves = []
        for arm in most:
            size = min(most[arm], machine.most_open_runs())
            for group in _even_groups([job for job in jobs if job.arm is arm], size):
                seats = {job: seat for seat, job in enumerate(group) if job in pending}
                cohort = Cohort(arm.program, len(group), present=len(seats))
                self._engines |= {job: partial(Member, cohort, seats[job]) for job in seats}
                if seats:
                    waves.append(Wave(list(seats), len(group)))
        return waves

    def _limits_from_memory(self, waves: list[Wave], batched: bool) -> dict[Arm, int]:
        """Compile the plan, and return how many seeds fit for each arm that has too many."""
        examples = {(job.arm.program, wave.threads): job for wave in waves for job in wave.jobs}
        sizes = dict(zip(examples, self._compile(examples.values()), strict=True))
        free, limits = machine.free_memory(), dict[Arm, int]()
        for jobs, seeds in waves:
            for arm in dict.fromkeys(job.arm for job in jobs):
                size = sizes[arm.program, seeds]
                needed = size if batched else seeds * size
                if needed <= free:
                    continue
                if seeds == 1:
                    raise machine.too_large(arm.recipe, needed, "its compiled update", free)
                limits[arm] = min(max(1, seeds * free // needed), limits.get(arm, seeds))
        return limits

    def _compile(self, jobs: Iterable[Job]) -> list[int]:
        """Compile each job's functions, and return the bytes that they need to run.

        Tracing holds the GIL, but XLA can compile one piece while the next is traced.
        """
        pool = ThreadPoolExecutor(self.cores)
        try:
            programs = [
                [pool.submit(piece.compile) for piece in job.arm.lower(self._engines[job]())]
                for job in jobs
            ]
            return [machine.compiled_bytes([p.result() for p in pieces]) for pieces in programs]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for XLA


def thread_count(jobs: int, cores: int) -> int:
    """At least one for each core, and more where that spares a last round with cores idle."""
    return next(n for n in range(min(jobs, cores), jobs + 1) if not 0 < jobs % n < cores)


def _even_groups(jobs: Sequence[Job], most: int) -> list[Sequence[Job]]:
    groups = -(-len(jobs) // most)
    return [jobs[first::groups] for first in range(groups)]
