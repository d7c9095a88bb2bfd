"""An Algorithm's functions, compiled. Seeds share them, and so do recipes that differ in numbers.

Each function takes the algorithm's leaves as one array, which JAX passes in microseconds.
"""

import copy
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Int, UInt32

from steadygrad import two_devices
from steadygrad.algorithm import Algorithm, Batch
from steadygrad.compiling import chosen_if, jit_for_one_core, scan_while
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.info import InfoKeys
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.player import CompiledPlayer
from steadygrad.policies.flat import Flat
from steadygrad.rollout import Rollout
from steadygrad.schedules import is_built_in
from steadygrad.spaces.task import Task
from steadygrad.state import State
from steadygrad.training.update_log import Packed, UpdateLog

# A chunk is the work between two looks at the logs, the callback and Ctrl-C.
CHUNK_STEPS = 2**15
MOST_CHUNK_UPDATES = 512
SCORING_ENVS = 8
LONGEST_COUNTDOWN = 10**9

Numbers = UInt32[Any, " words"]
Carry = tuple[State, Int[Array, ""]]  # and the steps left on the countdown
Chunk = tuple[State, UpdateLog, Int[Array, ""]]  # and how many updates ran before the budget did


class Countdown(NamedTuple):
    """The steps left until a chunk must end, for an evaluation, and those between two such ends."""

    left: Int[Any, ""]
    period: Int[Any, ""]

    @classmethod
    def until_multiple(cls, period: int | None, steps: int = 0) -> Countdown:
        if period is None:
            return cls(np.int32(LONGEST_COUNTDOWN), np.int32(LONGEST_COUNTDOWN))
        return cls(np.int32(period - steps % period), np.int32(period))


ENDLESS = Countdown.until_multiple(None)


def compile_algorithm(
    algorithm: Algorithm, has_users_code: bool, keys: InfoKeys = ()
) -> tuple[Program, Numbers]:
    """The program, which an earlier call may have made, and the numbers to call it with."""
    algorithm = copy.copy(algorithm)
    object.__setattr__(algorithm, "budget", 0)  # compiled code reads it from a leaf
    leaves, structure = jax.tree.flatten(algorithm)
    arrays = [
        np.asarray(x, np.float32 if eqx.is_inexact_array_like(x) else np.int32) for x in leaves
    ]
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)
    # The user's own objects may have changed since they were traced.
    program = (Program if has_users_code else _remembered)(structure, shapes, keys)
    return program, np.concatenate([x.ravel().view(np.uint32) for x in arrays])


class Program:
    def __init__(
        self, structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...], keys: InfoKeys
    ) -> None:
        """`keys` are the numbers to log from the `info` of a JAX environment."""
        self._keys = keys
        # Only its static parts mean anything.
        self.algorithm: Algorithm = jax.tree.unflatten(structure, shapes)
        task, shape, env = self.algorithm.task, self.algorithm.batch_shape, self.algorithm.env
        updates = CHUNK_STEPS // (shape.num_envs * shape.horizon)
        self.chunk_updates = max(1, min(updates, MOST_CHUNK_UPDATES))
        self._jit = jax.jit if task.has_images else jit_for_one_core

        self.init = jax.jit(self._with_numbers(Algorithm.init))
        self.agent = jax.jit(lambda state: Flat.from_tree(self.algorithm.agent(state)))
        self.player = env and compiled_player(env, task, shape, keys)
        self.prepare = self._jit(self._with_numbers(self._prepare))
        self.sub_updates = [
            self._jit(self._with_numbers(partial(_packed, function)))
            for function in self.algorithm.sub_updates
        ]
        self.chunk = self._jit(self._with_numbers(self._chunk))

    @property
    def can_run_side_by_side(self) -> bool:
        """Two devices exchange 32-bit words, and the state of a user's part could be anything."""
        named, rule = isinstance(self.algorithm.sgd.optimizer, str), self.algorithm.update_rule
        return named and is_built_in(getattr(rule, "held", rule)) and len(self.sub_updates) == 2

    @cached_property
    def side_by_side_chunk(self) -> Any:
        """`chunk` on two devices, which both prepare a batch and then take a sub-update each."""
        chunk = self._with_numbers(partial(self._chunk, run=two_devices.one_each))
        return self._jit(two_devices.on_both(chunk, "jobs"))

    @cached_property
    def data_parallel_update(self) -> Any:
        """One update, on two devices that each take half of the rows."""

        def update(algorithm: Algorithm, *inputs: Any) -> tuple[State, UpdateLog, Array]:
            state, update_log = self._update(algorithm, *inputs)
            return state, update_log, algorithm.finished(state)

        return jit_for_one_core(two_devices.on_both(self._with_numbers(update), "passes"))

    @cached_property
    def batched_chunk(self) -> Any:
        """`chunk` for many seeds, with the next countdown. A seed that is done stands still."""

        def chunk(algorithm: Algorithm, start: State, countdown: Countdown) -> tuple[Chunk, Any]:
            def update(carry: Carry, _: Array) -> tuple[Carry, UpdateLog]:
                after, update_log = self._counted(algorithm, carry)
                return chosen_if(_goes_on(algorithm, carry), after, carry), update_log

            going, carry = partial(_goes_on, algorithm), (start, countdown.left)
            (state, left), update_log, _ = scan_while(going, update, carry, self.chunk_updates)
            following = countdown._replace(left=(left - 1) % countdown.period + 1)
            return (state, update_log, state.clock.updates - start.clock.updates), following

        return self._jit(jax.vmap(self._with_numbers(chunk), in_axes=(None, 0, 0)))

    def _chunk(
        self, algorithm: Algorithm, state: State, countdown: Countdown = ENDLESS, **run: Any
    ) -> Chunk:
        (state, _), update_log, updates = scan_while(
            partial(_goes_on, algorithm),
            lambda carry, _: self._counted(algorithm, carry, **run),
            (state, countdown.left),
            self.chunk_updates,
        )
        return state, update_log, updates

    def _counted(self, algorithm: Algorithm, carry: Carry, **run: Any) -> tuple[Carry, UpdateLog]:
        state, update_log = self._update(algorithm, carry[0], **run)
        return (state, carry[1] - update_log.steps), update_log

    def _update(
        self, algorithm: Algorithm, state: State, raw: Rollout | None = None, **run: Any
    ) -> tuple[State, UpdateLog]:
        state, raw = algorithm.collect(state) if raw is None else (state, raw)
        state, metrics = algorithm.update(state, raw, **run)
        return state, UpdateLog.from_update(raw, algorithm.task, metrics, self._keys)

    def _prepare(
        self, algorithm: Algorithm, state: State, raw: Rollout | None
    ) -> tuple[dict[str, Any], Batch, UpdateLog, Bool[Array, ""]]:
        """The serial part of an update. It returns only what changed, since outputs are copied."""
        state, raw = algorithm.collect(state) if raw is None else (state, raw)
        (changes, metrics), batch = algorithm.prepare(state, raw)
        finished = algorithm.finished(state._replace(**changes))
        changes["position"] = state.position
        update_log = UpdateLog.from_update(raw, algorithm.task, metrics, self._keys)
        return changes, batch, update_log, finished

    def _with_numbers(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def of_numbers(numbers: Numbers, *inputs: Any) -> Any:
            return function(two_devices.from_words(numbers, self.algorithm), *inputs)

        return of_numbers


_remembered = lru_cache(maxsize=32)(Program)


def compiled_player(
    env: CompiledEnv, task: Task, shape: BatchShape, keys: InfoKeys
) -> CompiledPlayer:
    return CompiledPlayer(env, task, shape.num_envs if task.has_images else SCORING_ENVS, keys)


def _goes_on(algorithm: Algorithm, carry: Carry) -> Bool[Array, ""]:
    return ~algorithm.finished(carry[0]) & (carry[1] > 0)


def _packed(sub_update: Callable[..., Any], *inputs: Any) -> tuple[dict[str, Any], Packed]:
    changes, metrics = sub_update(*inputs)
    return changes, Packed.from_metrics(metrics)
