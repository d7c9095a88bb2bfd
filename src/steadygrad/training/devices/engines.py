"""Ways to run a program's updates: many in one XLA call, or one at a time on several cores."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from steadygrad import two_devices
from steadygrad.envs.host.sampler import HostSampler
from steadygrad.envs.player import Episodes, play_on_host
from steadygrad.policies.observations import chosen_origins
from steadygrad.recipes.checks import is_pathwise
from steadygrad.rollout import Rollout
from steadygrad.threads import thread_pool
from steadygrad.training.devices.program import Program, merge
from steadygrad.training.state import State
from steadygrad.training.update_log import UpdateLog

# With less for the critic to do in an update, handing it over costs more than it saves.
FEWEST_ROWS_FOR_A_PAIR, FEWEST_ROWS_FOR_THREADS = 512, 2048


class Advance(NamedTuple):
    state: State
    update_log: UpdateLog  # in NumPy, with a leading axis of updates

    @classmethod
    def from_chunk(cls, state: State, update_log: UpdateLog, updates: Int[Array, ""]) -> "Advance":
        """From a chunk, whose journal has room for more updates than may have run."""
        update_log, updates = jax.device_get((update_log, updates))
        return cls(state, jax.tree.map(lambda rows: rows[:updates], update_log))


class Engine(ABC):
    def __init__(self, program: Program) -> None:
        self.program = program

    @abstractmethod
    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        """The functions that `advance` will call, ready to compile."""

    @abstractmethod
    def advance(self, state: State) -> Advance:
        """Run a chunk of updates."""

    def play(
        self, state: State, episodes: int, seed: int, cap: int, stopping: threading.Event
    ) -> Episodes:
        """Fresh episodes of the state's policy, which learns nothing from them."""
        assert self.program.player
        agent = self.program.agent(jax.device_get(state))
        return self.program.player.play(agent, episodes, seed, cap, stopping)

    def set_stop_event(self, stopping: threading.Event) -> None:  # noqa: B027
        """If a chunk can be slow, have `advance` raise AbandonedError once the event is set."""

    def close(self) -> None:  # noqa: B027
        """Release any threads and environments."""


class Fused(Engine):
    """Scans many updates of a compiled environment inside one call, on one device or a pair."""

    def __init__(self, program: Program, paired: bool = False) -> None:
        super().__init__(program)
        self._chunk = program.paired_chunk if paired else program.chunk
        self._place = (
            partial(two_devices.replicate, shared="jobs") if paired else lambda state: state
        )

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        return [self._chunk.lower(self._place(state))]

    def advance(self, state: State) -> Advance:
        return Advance.from_chunk(*self._chunk(self._place(state)))


class Stepwise(Engine):
    """Calls XLA for each update, as a host environment needs."""

    def __init__(self, program: Program, sampler: HostSampler | None = None) -> None:
        super().__init__(program)
        self.sampler, self._has_begun = sampler, False

    @abstractmethod
    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        """One update, and whether it spent the budget. Without a rollout, it collects one."""

    def advance(self, state: State) -> Advance:
        if self.sampler:
            if state.normalizers.origins and not self._has_begun:
                state = self._with_origins(state, self.sampler)
            self._has_begun = True
            raw, reward = self.sampler.collect(self.program.agent(state), int(state.clock.updates))
            state, update_log, _ = self.learn(state, raw)
            return Advance(state, jax.tree.map(_stack, update_log._replace(reward=reward)))
        update_logs = []
        for _ in range(self.program.chunk_updates):
            state, update_log, finished = self.learn(state, None)
            update_logs.append(update_log)
            # This waits only for the serial part, so the lanes keep the cores busy meanwhile.
            if finished:
                break
        return Advance(state, jax.tree.map(_stack, *update_logs))

    def play(
        self, state: State, episodes: int, seed: int, cap: int, stopping: threading.Event
    ) -> Episodes:
        if not self.sampler:
            return super().play(state, episodes, seed, cap, stopping)
        act = partial(self.sampler.act, self.program.agent(state))
        return play_on_host(act, self.sampler.simulator, episodes, seed, cap, stopping)

    @staticmethod
    def _with_origins(state: State, sampler: HostSampler) -> State:
        """A normaliser that has seen nothing takes its origins from the first observations."""
        moments, _, _, origins = state.normalizers
        if origins is None or moments is None or np.any(moments.seen.words):
            return state
        chosen = jax.device_put(chosen_origins(origins, sampler.first_observation()))
        return state._replace(normalizers=state.normalizers._replace(origins=chosen))

    def set_stop_event(self, stopping: threading.Event) -> None:
        if self.sampler:
            self.sampler.stopping = stopping

    def close(self) -> None:
        if self.sampler:
            self.sampler.close()

    def _blank(self, state: State) -> Rollout | None:
        return self.sampler.blank(self.program.agent(state)) if self.sampler else None


class Threaded(Stepwise):
    """Runs the actor's, critic's and estimator's lanes at once.

    XLA keeps the calls of one Python thread in order, but runs those of different threads side
    by side. So each lane is sent from its own thread, which needs no global setting.
    """

    def __init__(self, program: Program, sampler: HostSampler | None = None) -> None:
        super().__init__(program, sampler)
        self._threads = [thread_pool(1) for _ in program.lanes[1:]]

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        begin = self.program.begin.trace(state, self._blank(state))
        _, batch, *_ = begin.out_info
        yield begin.lower()
        yield from (lane.lower(state, batch) for lane in self.program.lanes)

    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        changes, batch, update_log, finished = self.program.begin(state, raw)
        state = state._replace(**changes)
        first, *others = self.program.lanes
        sent = [t.submit(lane, state, batch) for t, lane in zip(self._threads, others, strict=True)]
        results = [first(state, batch), *(future.result() for future in sent)]
        return *merge(state, update_log, results), finished

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()
        super().close()


class DataParallel(Stepwise):
    """Gives each of two devices half of the rows, for pixels, where one lane has all the work."""

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        inputs = two_devices.replicate((state, self._blank(state)), "passes")
        return [self.program.halved_update.lower(*inputs)]

    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        inputs = two_devices.replicate((state, raw), "passes")
        state, update_log = two_devices.first_copy(self.program.halved_update(*inputs))
        return state, update_log, state.finished


def engine_for(
    program: Program, sampler: HostSampler | None, spare_core: bool, alone: bool
) -> Engine:
    """The fastest engine. Without a sampler, the environment is compiled."""
    learner = program.learner
    paired = spare_core and alone and two_devices.available()
    # Whole episodes of pixels are too large to hold twice.
    if paired and learner.task.has_images and not learner.plan.whole_episodes:
        return DataParallel(program, sampler)
    if sampler:
        return Threaded(program, sampler)
    if not spare_core:
        return Fused(program)
    steps = learner.plan.num_envs * learner.plan.horizon
    critic_rows = steps * learner.recipe.critic_epochs * (learner.architecture.critic == "separate")
    if is_pathwise(learner.recipe):  # Q's lane is the longest by far
        return Threaded(program)
    # A pair exchanges 32-bit words, and the state of a user's optimiser could hold anything.
    two_plain_lanes = len(program.lanes) == 2 and isinstance(learner.recipe.optimizer, str)
    if paired and two_plain_lanes and critic_rows >= FEWEST_ROWS_FOR_A_PAIR:
        return Fused(program, paired=True)
    return Threaded(program) if critic_rows >= FEWEST_ROWS_FOR_THREADS else Fused(program)


def _stack(*rows: Any) -> np.ndarray:
    return np.array([np.asarray(row) for row in rows])
