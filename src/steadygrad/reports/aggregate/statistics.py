"""The statistics of Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

A bootstrap resample is a weight for each seed, so one formula gives the estimate and all of its
resamples. Every environment has the same total weight, whatever its number of seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from steadygrad.reports.statistics import ALPHA, Interval

RESAMPLES = 5000

Scores = Sequence[Float[np.ndarray, " _seeds"]]  # for each environment
Replicates = Float[np.ndarray, "1+resamples *points"]  # first the estimate, then its resamples


@dataclass(frozen=True)
class Bootstrap:
    """A recipe's scores, with its seeds redrawn within each environment: a stratified bootstrap."""

    scores: Scores
    weights: Sequence[Float[np.ndarray, "1+resamples _seeds"]]  # each row sums to 1

    @classmethod
    def from_scores(
        cls, scores: Scores, rng: np.random.Generator, resamples: int = RESAMPLES
    ) -> Bootstrap:
        def weights(n: int) -> Float[np.ndarray, "1+resamples seeds"]:
            return np.vstack([np.ones(n), rng.multinomial(n, np.ones(n) / n, resamples)]) / n

        return cls(scores, [weights(len(seeds)) for seeds in scores])

    def pooled(self) -> tuple[Float[np.ndarray, " runs"], Float[np.ndarray, "1+resamples runs"]]:
        return np.concatenate(self.scores), np.hstack(self.weights) / len(self.scores)


class Estimate(NamedTuple):
    value: float
    ci: Interval | None

    @classmethod
    def from_replicates(cls, replicates: Replicates, *sources: Bootstrap) -> Estimate:
        """With the percentile interval, unless an environment has only one seed to redraw."""
        low, high = percentile_interval(replicates).tolist()
        varies = all(len(seeds) > 1 for source in sources for seeds in source.scores)
        return cls(float(replicates[0]), (low, high) if varies else None)


def percentile_interval(replicates: Replicates) -> Float[np.ndarray, "2 *points"]:
    return np.quantile(replicates[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0)


def interquartile_mean(recipe: Bootstrap) -> Replicates:
    """The mean of all runs, without the lowest and the highest quarter (rounded down)."""
    scores, weights = recipe.pooled()
    order, cut = np.argsort(scores), len(scores) // 4 / len(scores)
    kept = np.diff(np.cumsum(weights[:, order], axis=1).clip(cut, 1 - cut), prepend=cut)
    return kept @ scores[order] / (1 - 2 * cut)


def performance_profile(recipe: Bootstrap, thresholds: Float[np.ndarray, " points"]) -> Replicates:
    """The share of runs that score above each threshold."""
    scores, weights = recipe.pooled()
    return weights @ (scores[:, None] > thresholds[None, :])


def probability_of_improvement(x: Bootstrap, y: Bootstrap) -> Replicates:
    """P(X > Y) + P(X = Y) / 2 for a run of each, averaged over the environments."""
    each = zip(x.scores, y.scores, x.weights, y.weights, strict=True)
    return np.mean([np.vecdot(wx @ _wins(sx, sy), wy) for sx, sy, wx, wy in each], axis=0)


def improvement_p_value(x: Scores, y: Scores) -> float:
    """A two-sided stratified Mann-Whitney test that the probability of improvement is 1/2.

    It uses the variance under permutation of the seeds within each environment, and a normal tail
    with a continuity correction.
    """
    excess, variance, step = 0.0, 0.0, 0.0
    for first, second in zip(x, y, strict=True):
        pooled, pairs = np.concatenate([first, second]), len(first) * len(second)
        ranks = _wins(pooled, pooled).sum(axis=1)
        excess += _wins(first, second).mean() - 0.5
        variance += ranks.var() / (pairs * (len(pooled) - 1))
        step = max(step, 1 / pairs)
    return min(1.0, 2 * float(ndtr((step / 2 - abs(excess)) / variance**0.5))) if variance else 1.0


def _wins(x: Float[np.ndarray, " n"], y: Float[np.ndarray, " m"]) -> Float[np.ndarray, "n m"]:
    """1 where x is higher, 1/2 for a tie, and 0 where it is lower."""
    return (np.sign(np.subtract.outer(x, y)) + 1) / 2
