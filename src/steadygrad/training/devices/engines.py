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
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.policies.observations import chosen_origins
from steadygrad.rollout import Rollout
from steadygrad.state import State
from steadygrad.training.devices.program import ENDLESS, Countdown, Numbers, Program
from steadygrad.training.devices.threads import thread_pool
from steadygrad.training.update_log import UpdateLog

# With less for the critic to do in an update, handing it over costs more than it saves.
FEWEST_ROWS_FOR_TWO_DEVICES, FEWEST_ROWS_FOR_THREADS = 512, 2048


class Advance(NamedTuple):
    state: State
    update_log: UpdateLog  # in NumPy, with a leading axis of updates

    @classmethod
    def from_chunk(cls, state: State, update_log: UpdateLog, updates: Int[Array, ""]) -> Advance:
        """From a chunk, whose log has room for more updates than may have run."""
        update_log, updates = jax.device_get((update_log, updates))
        return cls(state, jax.tree.map(lambda rows: rows[:updates], update_log))


class Engine(ABC):
    def __init__(self, program: Program, numbers: Numbers) -> None:
        self.program, self.numbers = program, jax.device_put(numbers)

    @abstractmethod
    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        """The functions that `advance` will call, ready to compile."""

    @abstractmethod
    def advance(self, state: State, countdown: Countdown) -> Advance:
        """Run a chunk of updates. One that runs the countdown out is its last."""

    def repeat(self, state: State, steps: int) -> State:
        """Run the first steps of a chunk again, to find the state in its middle."""
        return self.advance(state, Countdown.until_multiple(steps)).state

    def play(self, agent: Flat[Agent], *arguments: Any) -> Episodes:
        """`CompiledPlayer.play` on the training environments, whose episodes it ends."""
        assert self.program.player
        return self.program.player.play(agent, *arguments)

    def close_environments(self) -> None:  # noqa: B027
        """Release them, once training is over."""

    def set_stop_event(self, stopping: threading.Event) -> None:  # noqa: B027
        """If a chunk can be slow, have `advance` raise AbandonedError once the event is set."""

    def close(self) -> None:
        """Release any threads and environments."""
        self.close_environments()


class Fused(Engine):
    """Scans many updates of a JAX environment inside one call."""

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        return [self.program.chunk.lower(self.numbers, state, ENDLESS)]

    def advance(self, state: State, countdown: Countdown) -> Advance:
        return Advance.from_chunk(*self.program.chunk(self.numbers, state, countdown))


class SideBySide(Engine):
    """The same on two devices, one for the actor and one for the critic."""

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        inputs = two_devices.replicate((self.numbers, state, ENDLESS), "jobs")
        return [self.program.side_by_side_chunk.lower(*inputs)]

    def advance(self, state: State, countdown: Countdown) -> Advance:
        inputs = two_devices.replicate((self.numbers, state, countdown), "jobs")
        return Advance.from_chunk(*self.program.side_by_side_chunk(*inputs))


class Stepwise(Engine):
    """Calls XLA for each update, as a host environment needs."""

    def __init__(self, program: Program, numbers: Numbers, sampler: HostSampler | None) -> None:
        super().__init__(program, numbers)
        self.sampler, self._has_begun = sampler, False

    @abstractmethod
    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        """One update, and whether it spent the budget. Without a rollout, it collects one."""

    def advance(self, state: State, countdown: Countdown) -> Advance:
        if self.sampler:
            if state.normalizers.origins and not self._has_begun:
                state = self._with_origins(state, self.sampler)
            self._has_begun = True
            agent, updates = self.program.agent(state), int(state.clock.updates)
            raw, reward, info = self.sampler.collect(agent, updates)
            state, update_log, _ = self.learn(state, raw)
            update_log = update_log._replace(reward=reward, info=info)
            return Advance(state, jax.tree.map(_stack, update_log))
        update_logs, left = [], int(countdown.left)
        for _ in range(self.program.chunk_updates):
            state, update_log, finished = self.learn(state, None)
            update_logs.append(update_log)
            # This waits only for the serial part, so the sub-updates keep the cores busy meanwhile.
            left -= int(update_log._replace(events=np.asarray(update_log.events)).steps)
            if finished or left <= 0:
                break
        return Advance(state, jax.tree.map(_stack, *update_logs))

    def play(self, agent: Flat[Agent], *arguments: Any) -> Episodes:
        if not self.sampler:
            return super().play(agent, *arguments)
        return play_on_host(partial(self.sampler.act, agent), self.sampler.simulator, *arguments)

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

    def close_environments(self) -> None:
        if self.sampler:
            self.sampler.close()

    def _example_rollout(self, state: State) -> Rollout | None:
        return self.sampler.example_rollout(self.program.agent(state)) if self.sampler else None


class Threaded(Stepwise):
    """Runs the sub-updates of the actor, the critic and the estimator at once.

    XLA keeps the calls of one Python thread in order, but runs those of different threads side
    by side. So each is sent from its own thread, which needs no global setting.
    """

    def __init__(self, program: Program, numbers: Numbers, sampler: HostSampler | None) -> None:
        super().__init__(program, numbers, sampler)
        self._threads = [thread_pool(1) for _ in program.sub_updates[1:]]

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        prepare = self.program.prepare.trace(self.numbers, state, self._example_rollout(state))
        yield prepare.lower()
        for sub_update in self.program.sub_updates:
            yield sub_update.lower(self.numbers, state, prepare.out_info[1])

    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        changes, batch, update_log, finished = self.program.prepare(self.numbers, state, raw)
        inputs = self.numbers, (state := state._replace(**changes)), batch
        first, *others = self.program.sub_updates
        sent = [t.submit(other, *inputs) for t, other in zip(self._threads, others, strict=True)]
        packed = update_log.packed
        for changes, metrics in (first(*inputs), *(future.result() for future in sent)):
            state, packed = state._replace(**changes), (*packed, metrics)
        return state, update_log._replace(packed=packed), finished

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()
        super().close()


class DataParallel(Stepwise):
    """Gives each of two devices half of the rows. With pixels, one network has all the work."""

    def lower(self, state: State) -> Iterable[jax.stages.Lowered]:
        inputs = two_devices.replicate(
            (self.numbers, state, self._example_rollout(state)), "passes"
        )
        return [self.program.data_parallel_update.lower(*inputs)]

    def learn(self, state: State, raw: Rollout | None) -> tuple[State, UpdateLog, Any]:
        inputs = two_devices.replicate((self.numbers, state, raw), "passes")
        return two_devices.first_copy(self.program.data_parallel_update(*inputs))


def engine_for(
    program: Program, numbers: Numbers, sampler: HostSampler | None, spare_core: bool, alone: bool
) -> Engine:
    """The fastest engine. Without a sampler, the environment runs in JAX."""
    algorithm, shape = program.algorithm, program.algorithm.batch_shape
    has_two = spare_core and alone and two_devices.available()
    # Whole episodes of pixels are too large to hold twice.
    if has_two and algorithm.task.has_images and not shape.whole_episodes:
        return DataParallel(program, numbers, sampler)
    # An off-policy estimator's sub-update is the longest by far.
    if sampler or (spare_core and algorithm.estimator.off_policy):
        return Threaded(program, numbers, sampler)
    critic_rows = shape.num_envs * shape.horizon * algorithm.critic_passes
    if has_two and program.can_run_side_by_side and critic_rows >= FEWEST_ROWS_FOR_TWO_DEVICES:
        return SideBySide(program, numbers)
    if spare_core and critic_rows >= FEWEST_ROWS_FOR_THREADS:
        return Threaded(program, numbers, None)
    return Fused(program, numbers)


def _stack(*rows: Any) -> np.ndarray:
    return np.array([np.asarray(row) for row in rows])
