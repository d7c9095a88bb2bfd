"""The meter's schedule for fitting V and ψ, on data that is never measured."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from steadygrad.rollout import Rollout

MINIBATCH_ROWS = 256
PASSES = 2, 8
KEPT_BYTES = 2**27

# Each batch is seen about as often as makes this many rows in all, within PASSES. V's error is
# noise that no ψ removes, and there is only one V, so it gets more.
VALUE_ROWS, PSI_ROWS = 3_000_000, 1_000_000
VALUE_RATE, PSI_RATE = 1e-2, 5e-3  # unless a recipe gives critic_lr or psi_lr


def steps_in(batch: Rollout) -> int:
    return int(np.count_nonzero(np.asarray(batch.valid)))


class FittingSchedule:
    """Batches to fit on, of at most `budget` steps in all, each with a learning-rate factor.

    A fresh batch is followed by a few earlier ones, so that none is overfitted. The rate
    falls to 0, since the policy is frozen and the last steps should only average out noise.
    """

    def __init__(self, batches: Iterable[Rollout], budget: int, rows: int, seed: int) -> None:
        self.batches, self.budget, self.rows = batches, budget, rows
        self.rng = np.random.default_rng(seed)
        self.steps = 0  # drawn so far

    def __iter__(self) -> Iterator[tuple[Rollout, float]]:
        passes = int(np.clip(self.rows // max(self.budget, 1), *PASSES))
        kept: deque[Rollout] = deque()
        for batch in self.batches if self.budget else ():
            if self.steps + (size := steps_in(batch)) > self.budget:
                return
            kept.append(batch)
            if len(kept) * sum(x.nbytes for x in jax.tree.leaves(batch)) > KEPT_BYTES:
                kept.popleft()
            for repeat in range(passes):
                progress = (self.steps + size * repeat / passes) / self.budget
                chosen = kept[self.rng.integers(len(kept))] if repeat and kept else batch
                yield chosen, (1 + math.cos(math.pi * progress)) / 2
            self.steps += size
