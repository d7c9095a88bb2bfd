"""Where a command's runs train: on the CPU's cores, or batched on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from steadygrad.runs.folder import RunFolder
from steadygrad.training.devices import machine
from steadygrad.training.devices.engines import Engine
from steadygrad.training.devices.seed_batch import BatchedSeed, SeedBatch
from steadygrad.training.hooks import Hooks
from steadygrad.training.loop import Loop
from steadygrad.training.run_spec import RunSpec


class Job(NamedTuple):
    spec: RunSpec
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
    def train(self, job: Job, folder: RunFolder, hooks: Hooks) -> None:
        """Train one seed in its folder, unless the command is stopping."""


class Local(Placement):
    """Plans threads from all jobs, finished or not, so a resumed run rounds as it first did."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._engines: dict[Job, Callable[[], Engine]] = {}

    def prepare(self, jobs: list[Job], pending: list[Job]) -> list[Wave]:
        batched = machine.accelerated() and jobs[0].spec.environment.compiled is not None
        plan = self._in_batches if batched else self._on_cores
        most = {job.spec: job.spec.seeds_that_fit for job in jobs}
        # What is compiled depends on how many seeds run at once, so fewer means a new plan.
        while True:
            waves = plan(jobs, set(pending), most)
            fewer = self._limits_from_memory(waves, batched)
            if not fewer:
                return waves
            most |= fewer

    def train(self, job: Job, folder: RunFolder, hooks: Hooks) -> None:
        with closing(self._engines[job]()) as engine:
            if not hooks.stopping.is_set():
                with folder.locked():
                    Loop(folder, job.spec, engine, hooks).run()

    def _on_cores(self, jobs: list[Job], pending: set[Job], most: dict[RunSpec, int]) -> list[Wave]:
        threads = min(thread_count(len(jobs), self.cores), *most.values())
        share = max(1, self.cores // threads)
        for job in pending:
            self._engines[job] = partial(job.spec.engine, job.seed, share, alone=threads == 1)
        return [Wave([job for job in jobs if job in pending], threads)]

    def _in_batches(
        self, jobs: list[Job], pending: set[Job], most: dict[RunSpec, int]
    ) -> list[Wave]:
        waves = []
        for spec in most:
            size = min(most[spec], machine.most_open_runs())
            for group in _even_groups([job for job in jobs if job.spec is spec], size):
                indices = {job: index for index, job in enumerate(group) if job in pending}
                seed_batch = SeedBatch(spec.program, spec.numbers, len(group), present=len(indices))
                self._engines |= {
                    job: partial(BatchedSeed, seed_batch, indices[job]) for job in indices
                }
                if indices:
                    waves.append(Wave(list(indices), len(group)))
        return waves

    def _limits_from_memory(self, waves: list[Wave], batched: bool) -> dict[RunSpec, int]:
        """Compile the plan, and return how many seeds fit for each recipe that has too many."""
        examples = {(job.spec.program, wave.threads): job for wave in waves for job in wave.jobs}
        sizes = dict(zip(examples, self._compile(examples.values()), strict=True))
        free, limits = machine.free_memory(), dict[RunSpec, int]()
        for jobs, seeds in waves:
            for spec in dict.fromkeys(job.spec for job in jobs):
                size = sizes[spec.program, seeds]
                needed = size if batched else seeds * size
                if needed <= free:
                    continue
                if seeds == 1:
                    raise machine.too_large(spec.recipe, needed, "its compiled update", free)
                limits[spec] = min(max(1, seeds * free // needed), limits.get(spec, seeds))
        return limits

    def _compile(self, jobs: Iterable[Job]) -> list[int]:
        """Compile each job's functions, and return the bytes that they need to run.

        Tracing holds the GIL, but XLA can compile one piece while the next is traced.
        """
        pool = ThreadPoolExecutor(self.cores)
        try:
            programs = [
                [pool.submit(piece.compile) for piece in job.spec.lower(self._engines[job]())]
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
