"""The shape of a batch."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int32

NEVER = 2**31 - 1


def cutoffs(envs: int, stagger: int | None) -> Int32[np.ndarray, " envs"]:
    """When to cut each first episode short, so that later ones end at even intervals."""
    steps = np.arange(envs) * (stagger or 0) // envs
    return np.where(steps > 0, steps, NEVER).astype(np.int32)


@dataclass(frozen=True)
class BatchShape:
    """`horizon` steps of each environment or, with `whole_episodes`, one episode of at most that many."""

    num_envs: int
    horizon: int
    whole_episodes: bool

    @property
    def divisor(self) -> int:
        """The size of a batch, in a unit that the actions cannot change."""
        return self.num_envs if self.whole_episodes else self.num_envs * self.horizon
