"""One step's variance as the parts due to the state, the action and the rest of the trajectory.

By the law of total variance (Tucker et al. 2018),

    Var g = Var_s E[g | s] + E Var_a E[g | s, a] + E Var[g | s, a].

A baseline or Stein's ψ can only lower the second part. λ < 1 and `trajectory` lower the third.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from steadygrad.meter.statistics import Estimate
from steadygrad.reports.statistics import half_width


class Split(NamedTuple):
    state: Estimate
    action: Estimate
    trajectory: Estimate


class SplitSums:
    """Running sums for one estimator. Each episode gives one state, weighted by its length."""

    def __init__(self) -> None:
        self._parts: list[Float[np.ndarray, "envs 3"]] = []
        self._lengths: list[Int[np.ndarray, " envs"]] = []
        self._sum, self._squares = np.zeros(()), 0.0

    def add(
        self, g: Float[np.ndarray, "4 envs weights"], lengths: Int[np.ndarray, " envs"]
    ) -> None:
        """Add four gradients at each state: g[0] and g[1] share an action, as do g[2] and g[3]."""
        state = (g[0] + g[1]) * (g[2] + g[3]) / 4
        action = ((g[0] - g[2]) * (g[1] - g[3]) + (g[0] - g[3]) * (g[1] - g[2])) / 4
        trajectory = ((g[0] - g[1]) ** 2 + (g[2] - g[3]) ** 2) / 4
        self._parts.append(np.stack([state, action, trajectory]).sum(-1).T)
        self._lengths.append(lengths)
        weighted = lengths[:, None] * g.mean(0)
        self._sum, self._squares = self._sum + weighted.sum(0), self._squares + (weighted**2).sum()

    def split(self) -> Split:
        parts, lengths = np.concatenate(self._parts), np.concatenate(self._lengths)
        means = np.average(parts, 0, lengths)
        halves = half_width((parts - means) * (lengths / lengths.mean())[:, None])
        pairs = lengths.sum() ** 2 - (lengths**2).sum()
        means[0] -= (self._sum @ self._sum - self._squares) / pairs  # |E g|²
        return Split(*(Estimate.around(*part, least=0) for part in zip(means, halves, strict=True)))
