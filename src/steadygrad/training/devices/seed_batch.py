"""Seeds of a compiled task that train as one batch, which is how a GPU is kept busy.

Each seed still has its own loop, on its own thread. They meet here for every chunk, and the
device runs the next chunk while they write their logs.
"""

import threading
from concurrent.futures import Future
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steadygrad.randomness import is_key
from steadygrad.state import State
from steadygrad.training.devices.engines import Advance, Engine, Fused
from steadygrad.training.devices.program import ENDLESS, Countdown, Numbers, Program
from steadygrad.training.devices.threads import thread_pool

Start = tuple[State, Countdown]


class Chunk(NamedTuple):
    """What the batch's chunk returned, on the host."""

    leaves: list[np.ndarray]
    structure: jax.tree_util.PyTreeDef

    def of_seed(self, index: int) -> Advance:
        return Advance.from_chunk(
            *jax.tree.unflatten(self.structure, [x[index] for x in self.leaves])
        )


class SeedBatch:
    """The batch keeps its size as seeds leave, so that it compiles once."""

    def __init__(self, program: Program, numbers: Numbers, size: int, present: int) -> None:
        self.program, self.numbers, self.size = program, numbers, size
        self._present = present
        self._waiting: dict[int, Start] = {}
        self._answer: Future[Chunk] = Future()
        self._ahead: Future[Chunk] | None = None
        self._lock = threading.Lock()
        self._driver = thread_pool(1)

    def lower(self, state: State) -> list[jax.stages.Lowered]:
        starts = _stacked([(state, ENDLESS)] * self.size)
        return [self.program.batched_chunk.lower(self.numbers, *starts)]

    def advance(self, index: int, start: Start) -> Advance:
        """After the first, a seed must start where its last chunk ended."""
        with self._lock:
            self._waiting[index], answer = start, self._answer
            self._answer_if_all_wait()
        return answer.result().of_seed(index)

    def leave(self) -> None:
        with self._lock:
            self._present -= 1
            self._answer_if_all_wait()
            if not self._present:
                self._driver.shutdown()

    def _answer_if_all_wait(self) -> None:
        if not self._waiting or len(self._waiting) < self._present:
            return
        waiting, answer, self._waiting, self._answer = self._waiting, self._answer, {}, Future()
        try:
            chunk = (self._ahead or self._driver.submit(self._first, waiting)).result()
        except BaseException as error:
            answer.set_exception(error)
        else:
            self._ahead = self._driver.submit(self._next)
            answer.set_result(chunk)

    def _first(self, starts: dict[int, Start]) -> Chunk:
        stand_in = next(iter(starts.values()))
        self._starts = _stacked([starts.get(index, stand_in) for index in range(self.size)])
        return self._next()

    def _next(self) -> Chunk:
        results, countdowns = self.program.batched_chunk(self.numbers, *self._starts)
        self._starts = results[0], countdowns
        return Chunk(*jax.tree.flatten(jax.device_get(results)))


class BatchedSeed(Engine):
    def __init__(self, seed_batch: SeedBatch, index: int) -> None:
        super().__init__(seed_batch.program, seed_batch.numbers)
        self.seed_batch, self.index = seed_batch, index

    def lower(self, state: State) -> list[jax.stages.Lowered]:
        return self.seed_batch.lower(state)

    def advance(self, state: State, countdown: Countdown) -> Advance:
        return self.seed_batch.advance(self.index, (state, countdown))

    def repeat(self, state: State, steps: int) -> State:
        return Fused(self.program, self.numbers).repeat(state, steps)

    def close(self) -> None:
        self.seed_batch.leave()


def _stacked(starts: list[Start]) -> Start:
    return jax.tree.map(
        lambda *leaves: (jnp if is_key(leaves[0]) else np).stack(leaves), *jax.device_get(starts)
    )
