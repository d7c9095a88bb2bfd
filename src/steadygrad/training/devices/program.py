"""A learner's functions, compiled. Seeds share them, and so do recipes that differ in numbers."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
from jaxtyping import Array, Bool, Int

from steadygrad import two_devices
from steadygrad.algorithm import Batch, Changes, Lane, Learner
from steadygrad.compiling import chosen_if, jit_for_one_core, scan_while
from steadygrad.envs.player import CompiledPlayer
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.rollout import Rollout
from steadygrad.training.state import NUMERIC, State
from steadygrad.training.update_log import Packed, UpdateLog, events

# A chunk is the work between two looks at the logs, the callback and Ctrl-C.
CHUNK_STEPS = 2**15
MOST_CHUNK_UPDATES = 512
MOST_REMEMBERED = 32
SCORING_ENVS = 8

Outcome = tuple[Changes, Packed]
RunLanes = Callable[[State, Batch], list[Outcome]]

_remembered: dict[Any, "Program"] = {}
_remembering = threading.Lock()


class Program:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        batch = learner.plan.num_envs * learner.plan.horizon
        self.chunk_updates = max(1, min(CHUNK_STEPS // batch, MOST_CHUNK_UPDATES))

        self.init = jax.jit(learner.init)
        players = learner.plan.num_envs if learner.task.has_images else SCORING_ENVS
        self.player = learner.env and CompiledPlayer(learner.env, learner.task, players)
        self.agent = jax.jit(self._agent)
        self._lanes = [jax.jit(_packing(lane), inline=True) for lane in learner.lanes]
        self.begin = self._compiled(self._begin)
        self.lanes = [self._compiled(lane) for lane in self._lanes]
        self.chunk = self._compiled(partial(self._chunk, self._in_turn))

    @classmethod
    def cached(cls, learner: Learner) -> "Program":
        """The program that an earlier call made for this learner, if there is one."""
        settings = dict(learner.recipe) | {"name": None, "label": None, "stagger": None}
        settings |= {key: settings[key] is None for key in NUMERIC}
        # The user's own objects may have changed since they were traced.
        if learner.has_users_code:
            return cls(learner)
        key = tuple(settings.values()), learner.task, learner.env, learner.unit
        with _remembering:
            program = _remembered.pop(key) if key in _remembered else cls(learner)
            _remembered[key] = program
            if len(_remembered) > MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]
        return program

    def _compiled(self, function: Callable[..., Any]) -> Any:
        return jax.jit(function) if self.learner.task.has_images else jit_for_one_core(function)

    def _agent(self, state: State) -> Flat[Agent]:
        return Flat.from_tree(self.learner.agent(state))

    def _begin(
        self, state: State, raw: Rollout | None
    ) -> tuple[Changes, Batch, UpdateLog, Bool[Array, ""]]:
        """The serial part of an update. Without a rollout, it collects one."""
        moved: Changes = {}
        if raw is None:
            moved, raw = self.learner.collect(state)
        changes, batch, metrics = self.learner.prepare(state, raw)
        happened = events(raw, self.learner.task)
        update_log = UpdateLog(raw.reward, happened, (Packed.from_metrics(metrics),))  # type: ignore[arg-type]
        return moved | changes, batch, update_log, state._replace(**changes).finished

    @cached_property
    def paired_chunk(self) -> Any:
        """`chunk` on two devices, which both do the serial part and then take a lane each."""
        return self._compiled(two_devices.on_both(partial(self._chunk, self._side_by_side), "jobs"))

    @cached_property
    def halved_update(self) -> Any:
        """One update from a host's rollout, on two devices that each take half of the rows."""
        return jit_for_one_core(two_devices.on_both(partial(self._update, self._in_turn), "passes"))

    @cached_property
    def batched_chunk(self) -> Any:
        """`chunk` for many seeds at once. One that has spent its budget stands still."""

        def update(state: State, _: Array) -> tuple[State, UpdateLog]:
            after, update_log = self._update(self._in_turn, state)
            return chosen_if(state.finished, state, after), update_log

        def chunk(start: State) -> tuple[State, UpdateLog, Int[Array, ""]]:
            state, update_log, _ = scan_while(_unfinished, update, start, self.chunk_updates)
            return state, update_log, state.clock.updates - start.clock.updates

        return self._compiled(jax.vmap(chunk))

    def _chunk(self, run_lanes: RunLanes, state: State) -> tuple[State, UpdateLog, Int[Array, ""]]:
        """Many whole updates in one call, with the number that ran before the budget did."""
        return scan_while(
            _unfinished, lambda state, _: self._update(run_lanes, state), state, self.chunk_updates
        )

    def _update(
        self, run_lanes: RunLanes, state: State, raw: Rollout | None = None
    ) -> tuple[State, UpdateLog]:
        changes, batch, update_log, _ = self._begin(state, raw)
        state = state._replace(**changes)
        return merge(state, update_log, run_lanes(state, batch))

    def _in_turn(self, state: State, batch: Batch) -> list[Outcome]:
        return [lane(state, batch) for lane in self._lanes]

    def _side_by_side(self, state: State, batch: Batch) -> list[Outcome]:
        return two_devices.one_each(*(partial(lane, state, batch) for lane in self._lanes))


def merge(
    state: State, update_log: UpdateLog, lanes: list[tuple[Changes, Packed]]
) -> tuple[State, UpdateLog]:
    changes = {field: value for changed, _ in lanes for field, value in changed.items()}
    packed = update_log.packed + tuple(metrics for _, metrics in lanes)
    return state._replace(**changes), update_log._replace(packed=packed)


def _unfinished(state: State) -> Bool[Array, ""]:
    return ~state.finished


def _packing(lane: Lane) -> Callable[[State, Batch], tuple[Changes, Packed]]:
    def packed(state: State, batch: Batch) -> tuple[Changes, Packed]:
        changes, metrics = lane(state, batch)
        return changes, Packed.from_metrics(metrics)

    return packed
