"""What the user's callback is given for each update."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from steadygrad.errors import InputError
from steadygrad.policies.policy import Policy
from steadygrad.state import State
from steadygrad.training.devices.engines import Engine
from steadygrad.training.episode_tracker import Columns


class Update(dict[str, Any]):
    """One update's metrics, with its `recipe` and `seed`, and any evaluation as `eval_…`."""

    def __init__(self, metrics: Mapping[str, Any], policy: Callable[[], Policy]) -> None:
        super().__init__(metrics)
        self._policy, self.logged = policy, {"step": self["step"]}

    @property
    def policy(self) -> Policy:
        """The policy as this update left it."""
        return self._policy()

    @property
    def numbers(self) -> dict[str, float]:
        """The metrics that have a value, as an experiment tracker takes them."""
        return {
            name: value
            for name, value in self.items()
            if name not in ("recipe", "seed") and math.isfinite(value)
        }

    def log(self, numbers: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Record numbers of your own at this step, in callback.csv and TensorBoard."""
        for name, value in {**(numbers or {}), **more}.items():
            if not (isinstance(name, str) and name.isprintable()) or name in self:
                raise InputError(f"Cannot log {name!r}: give it a name that no metric has.")
            try:
                self.logged[name] = np.asarray(value, np.float64).item()
            except TypeError, ValueError:
                raise InputError(f"Cannot log {name}: {value!r:.60} is not one number.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ChunkPolicies:
    """The policy after each update of a chunk. Only the last is kept, so others are run again."""

    def __init__(self, engine: Engine, first: tuple[int, State], last: tuple[int, State]) -> None:
        self._engine, self._first, self._latest, self._last = engine, first, first, last
        self._made: tuple[int, Policy] | None = None

    def at(self, step: int) -> Policy:
        if self._made is None or self._made[0] != step:
            program = self._engine.program
            agent = program.agent(self._state_at(step)).tree
            self._made = step, Policy(agent, program.algorithm.architecture)
        return self._made[1]

    def _state_at(self, step: int) -> State:
        if step == self._last[0]:
            return self._last[1]
        begun, state = self._latest if self._latest[0] < step else self._first
        self._latest = step, self._engine.repeat(state, step - begun)
        return self._latest[1]


def each_update(
    run: dict[str, Any], metrics: Columns, evaluation: dict[str, float], policies: ChunkPolicies
) -> Iterator[Update]:
    """The updates of a chunk. An evaluation belongs to the last."""
    for row in zip(*(column.tolist() for column in metrics.values()), strict=True):
        numbers = dict(zip(metrics, row, strict=True))
        if numbers["update"] == metrics["update"][-1]:
            numbers |= evaluation_metrics(evaluation)
        yield Update(numbers | run, partial(policies.at, numbers["step"]))


def evaluation_metrics(evaluation: Mapping[str, float]) -> dict[str, float]:
    return {f"eval_{name}": value for name, value in evaluation.items() if name != "step"}


def logged_columns(updates: list[Update]) -> Columns:
    """A row for each update at which the callback logged something."""
    rows = [update.logged for update in updates if len(update.logged) > 1]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, math.nan) for row in rows]) for name in names}
