"""Seeds of a compiled task that train as one batch, which is how a GPU is kept busy.

Each seed still has its own loop, on its own thread. They meet here for every chunk.
"""

import threading
from concurrent.futures import Future

import jax
import numpy as np

from steadygrad.training.engines import Advance, Engine
from steadygrad.training.program import Program
from steadygrad.training.state import State


class Cohort:
    """The batch keeps its size as seeds leave, so that it compiles once."""

    def __init__(self, program: Program, size: int, present: int) -> None:
        self.program, self.size = program, size
        self._present = present
        self._waiting: dict[int, tuple[State, Future[Advance]]] = {}
        self._meeting = threading.Lock()

    def lower(self, state: State) -> list[jax.stages.Lowered]:
        return [self.program.batched_chunk.lower(_stacked([jax.device_get(state)] * self.size))]

    def advance(self, seat: int, state: State) -> Advance:
        answer: Future[Advance] = Future()
        with self._meeting:
            self._waiting[seat] = jax.device_get(state), answer
            self._run_if_all_wait()
        return answer.result()

    def leave(self) -> None:
        with self._meeting:
            self._present -= 1
            self._run_if_all_wait()

    def _run_if_all_wait(self) -> None:
        if not self._waiting or len(self._waiting) < self._present:
            return
        waiting, self._waiting = self._waiting, {}
        stand_in = next(iter(waiting.values()))
        try:
            states = _stacked([waiting.get(seat, stand_in)[0] for seat in range(self.size)])
            leaves, shape = jax.tree.flatten(jax.device_get(self.program.batched_chunk(states)))
            results = {s: jax.tree.unflatten(shape, [x[s] for x in leaves]) for s in waiting}
        except BaseException as error:
            for _, answer in waiting.values():
                answer.set_exception(error)
        else:
            for seat, (_, answer) in waiting.items():
                answer.set_result(Advance.of(*results[seat]))


class Member(Engine):
    def __init__(self, cohort: Cohort, seat: int) -> None:
        super().__init__(cohort.program)
        self.cohort, self.seat = cohort, seat

    def lower(self, state: State) -> list[jax.stages.Lowered]:
        return self.cohort.lower(state)

    def advance(self, state: State) -> Advance:
        return self.cohort.advance(self.seat, state)

    def close(self) -> None:
        self.cohort.leave()


def _stacked(states: list[State]) -> State:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states)
