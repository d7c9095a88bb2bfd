"""The one record of experience, whatever the environment and however it ran."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree


class Action(NamedTuple):
    """A sample in the policy's own units, before rescaling and clipping. A part may be empty."""

    continuous: Float[Array, "*batch dimensions"]
    discrete: Int[Array, "*batch choices"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Memory:
    """What a network remembers as it meets each row.

    With a `length` above 1, the rows are sequences of that many steps, time first, and a
    recurrent network works out all but the first memory of each for itself.
    """

    state: Float[Array, "*batch size"]
    first: Bool[Array, "*batch"] | None = None  # where an episode begins, with nothing remembered
    length: int = field(default=1, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rollout:
    """Steps of several environments. Every per-step field starts [time, envs].

    A step is followed by the next row of its column unless its episode ended there. Rows that
    are not `valid` are padding, and only ever come after the end of an episode.
    """

    observation: PyTree[Array]
    mask: Bool[Array, "time envs options"] | None
    action: Action
    policy: Any  # the distribution that each action was drawn from
    reward: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]
    truncated: Bool[Array, "time envs"]
    valid: Bool[Array, "time envs"]
    age: Int[Array, "time envs"]  # steps since the episode began

    # Where a time limit or the end of the rollout cuts an episode off, the next observation is
    # in no row. It is kept here, with its step's flat index; spare slots point past the end.
    last_observation: PyTree[Array]
    last_step: Int[Array, " slots"]

    padded: bool = field(metadata={"static": True})  # False promises that every row is valid

    # The truncations that only spread the episodes' ends. Those episodes are not counted.
    staggered: Bool[Array, "time envs"] | None = None

    # What the actor remembered as it met each observation, if it has a memory.
    memory: Float[Array, "time envs size"] | None = None

    # The numbers in the `info` of a JAX environment, by their dotted keys.
    info: dict[str, Float[Array, "time envs"]] = field(default_factory=dict)

    # The algorithm fills these in, and normalises observations and rewards, for the estimator.
    gamma: Float[Array, ""] | float = 1.0
    normalizers: Any = None
    value: Float[Array, "time envs"] = None  # type: ignore[assignment]
    next_value: Float[Array, "time envs"] = None  # type: ignore[assignment]
    critic_memory: Float[Array, "time envs size"] | None = None

    @property
    def ended(self) -> Bool[Array, "time envs"]:
        return self.terminated | self.truncated

    @property
    def completed(self) -> Bool[Array, "time envs"]:
        """Where an episode ended that was played in full."""
        return self.ended if self.staggered is None else self.ended & ~self.staggered

    def following(
        self, each_step: Float[Array, "time envs ..."], each_last: Float[Array, "slots ..."]
    ) -> Float[Array, "time envs ..."]:
        """A function of the observation after each step. It means nothing after a termination."""
        shifted = jnp.roll(each_step, -1, axis=0).reshape(self.reward.size, *each_step.shape[2:])
        return shifted.at[self.last_step].set(each_last, mode="drop").reshape(each_step.shape)

    def mean(self, per_step: Float[Array, "time envs"]) -> Float[Array, ""]:
        """The mean over the valid steps."""
        if not self.padded:
            return per_step.mean()
        return jnp.where(self.valid, per_step, 0).sum() / jnp.maximum(self.valid.sum(), 1)

    def variance(self, per_step: Float[Array, "time envs"]) -> Float[Array, ""]:
        """The population variance over the valid steps."""
        return self.mean((per_step - self.mean(per_step)) ** 2)
