"""The shape of a batch."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32

NEVER = 2**31 - 1


def cutoffs(envs: int, stagger: Any) -> Int32[Any, " envs"]:
    """When to cut each first episode short, so that later ones end at even intervals."""
    xp = np if isinstance(stagger, int) else jnp
    index = xp.arange(envs, dtype=np.int32)
    steps = index * (stagger // envs) + index * (stagger % envs) // envs  # which cannot overflow
    return xp.where(steps > 0, steps, NEVER)


@dataclass(frozen=True)
class BatchShape:
    """`horizon` steps of each environment or, with `whole_episodes`, an episode of up to that."""

    num_envs: int
    horizon: int
    whole_episodes: bool = False

    @property
    def divisor(self) -> int:
        """The size of a batch, in a unit that the actions cannot change."""
        return self.num_envs if self.whole_episodes else self.num_envs * self.horizon
