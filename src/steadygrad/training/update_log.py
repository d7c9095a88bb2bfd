"""What compiled code reports about each update, in as few arrays as possible."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from steadygrad.compiling import UNDEFINED, undefined_as_nan
from steadygrad.envs.info import InfoKeys
from steadygrad.envs.jax.base import info_table
from steadygrad.rollout import Rollout
from steadygrad.spaces.task import Task
from steadygrad.updates.base import Metrics

# The episode tracker works these out in 64 bits.
_TRACKED = {"episodes", "return", "reward"}


class Event(IntFlag):
    VALID = 1
    ENDED = 2
    BAD_OBSERVATION = 4
    NO_LEGAL_ACTION = 8
    STAGGERED = 16  # it ended only to spread the episodes' ends


def events(rollout: Rollout, task: Task) -> UInt8[Array, "time envs"]:
    """What happened at each step. A compiled environment has no other way to report a fault."""
    happened = rollout.valid * int(Event.VALID) + rollout.ended * int(Event.ENDED)
    happened += (rollout.ended & ~rollout.completed) * int(Event.STAGGERED)
    bad = jnp.zeros_like(rollout.valid)
    for part in rollout.observation:
        bad |= ~jnp.isfinite(part).reshape(*bad.shape, -1).all(-1)
    happened += (bad & rollout.valid) * int(Event.BAD_OBSERVATION)
    if (mask := task.legal(rollout.observation, rollout.mask)) is not None:
        each_choice = jnp.split(mask, np.cumsum(task.choices)[:-1], axis=-1)
        stuck = ~jnp.stack([options.any(-1) for options in each_choice]).all(0)
        happened += (stuck & rollout.valid) * int(Event.NO_LEGAL_ACTION)
    return happened.astype(jnp.uint8)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """Named scalars in one array."""

    values: Float[Array, "*updates metrics"]
    names: tuple[str, ...] = field(metadata={"static": True})

    @classmethod
    def from_metrics(cls, metrics: Metrics) -> Packed:
        names = tuple(sorted(metrics.keys() - _TRACKED))
        values = jnp.array([jnp.float32(metrics[name]) for name in names], jnp.float32)
        return cls(jnp.where(jnp.isnan(values), UNDEFINED, values), names)


class UpdateLog(NamedTuple):
    """One update or, with a leading axis, several."""

    reward: Float[np.ndarray, "*updates time envs"]
    events: UInt8[np.ndarray, "*updates time envs"]
    packed: tuple[Packed, ...]
    info: Float[np.ndarray, "*updates time envs keys"] | None = None

    @classmethod
    def from_update(cls, raw: Rollout, task: Task, metrics: Metrics, keys: InfoKeys) -> UpdateLog:
        packed = (Packed.from_metrics(metrics),)
        return cls(raw.reward, events(raw, task), packed, info_table(raw, keys))  # type: ignore[arg-type]

    @property
    def steps(self) -> Any:
        return (self.events & int(Event.VALID) > 0).sum(dtype=np.int32)

    @property
    def metrics(self) -> dict[str, Float[np.ndarray, " *updates"]]:
        return {
            name: undefined_as_nan(part.values)[..., column]
            for part in self.packed
            for column, name in enumerate(part.names)
        }
