"""Bias and variance from a stream of gradients, in memory that does not grow with its length.

Batches go in turn into a fixed number of groups, and only each group's sums are kept. A product
of two different groups' sums has no noise in its mean, which gives the U-statistics. Leaving out
one group at a time gives the intervals.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from steadygrad.reports.statistics import holm, t_quantile

LEVEL = 0.01
GROUPS, FEWEST_GROUPS, MOST_NUMBERS = 128, 16, 2**24
NULL_DRAWS_PER_ROW = 2_000
# float32 sums differ from an exact answer by less than this share of the gradient's size.
ROUNDING = 3e-5

Sums = Float[np.ndarray, "groups weights"]
Replicates = Float[np.ndarray, " groups+1"]  # from all of the groups, then without each one


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, half: float, least: float, most: float = np.inf) -> Estimate:
        return cls(*np.clip([value, value - half, value + half], least, most).tolist())

    @classmethod
    def jackknife(cls, values: Replicates, least: float = 0, most: float = np.inf) -> Estimate:
        degrees = len(values) - 2
        half = t_quantile(degrees) * np.sqrt(degrees * values[1:].var())
        return cls.around(values[0], half, least, most)


@dataclass(frozen=True)
class GradientError:
    """One estimator's error, for the mean gradient per episode of one batch."""

    mean: Float[np.ndarray, " weights"]
    variance: Estimate
    bias2: Estimate
    mse: Estimate
    cosine: Estimate | None  # None if the target or the estimate cannot be told from 0
    cut: Estimate | None  # the first row's error over this one's
    p_value: float  # after Holm's correction
    detectable_bias: float


class GradientSums:
    """Running sums of gradients, with a row for each estimator."""

    def __init__(self, rows: int, weights: int, batches: int) -> None:
        groups = min(batches, GROUPS, max(FEWEST_GROUPS, MOST_NUMBERS // (rows * weights)))
        self.counts = np.zeros(groups)
        self.targets = np.zeros((groups, weights))
        self.sums, self.squares = np.zeros((rows, groups, weights)), np.zeros((rows, groups))
        self._included = np.vstack([np.ones(groups), 1 - np.eye(groups)])
        self._batches = 0

    def add(
        self, gradients: Float[np.ndarray, "rows weights"], target: Float[np.ndarray, " weights"]
    ) -> None:
        """Add one batch. `target` is the exact gradient, or an unbiased estimate from the batch."""
        group = self._batches % len(self.counts)
        self._batches += 1
        self.counts[group] += 1
        self.targets[group] += target
        self.sums[:, group] += gradients
        self.squares[:, group] += np.square(gradients, dtype=float).sum(1)

    @property
    def target_size(self) -> Estimate:
        squared = Estimate.jackknife(self._product(self.targets, self.targets))
        return Estimate(*np.sqrt(squared).tolist())

    def scores(self, rng: np.random.Generator) -> list[GradientError]:
        rows, count = len(self.sums), self._included @ self.counts
        signs = rng.choice([-1.0, 1.0], (NULL_DRAWS_PER_ROW * max(rows, 5), len(self.counts)))
        tests = [self._test(row, signs) for row in range(rows)]
        target2, scores = self._product(self.targets, self.targets), []

        for row, p_value in enumerate(holm([p for p, _ in tests])):
            sums, square = self.sums[row], self._included @ self.squares[row] / count
            mean2 = _quadratic(self._included, sums @ sums.T) / count**2
            variance = (square - mean2) * count / (count - 1)
            bias2 = self._product(sums - self.targets, sums - self.targets)
            mse = variance + bias2 * (bias2[0] > 0)
            if row == 0:
                first = mse
            cosine = cut = None
            if (target2 > 0).all() and (square > 0).all():
                cosines = self._product(sums, self.targets) / np.sqrt(square * target2)
                cosine = Estimate.jackknife(cosines, -1, 1)
            if (mse > 0).all() and (first > 0).all():
                cut = Estimate(*np.exp(Estimate.jackknife(np.log(first / mse), -np.inf)).tolist())
            sizes = (Estimate.jackknife(values) for values in (variance, bias2, mse))
            mean = sums.sum(0) / count[0]
            scores.append(GradientError(mean, *sizes, cosine, cut, p_value, tests[row][1]))  # type: ignore[call-arg,arg-type]
        return scores

    def _product(self, first: Sums, second: Sums) -> Replicates:
        """E[first] · E[second] for one batch, without bias."""
        return _quadratic(self._included, _between(first, second)) / self._pairs

    @property
    def _pairs(self) -> Replicates:
        return (self._included @ self.counts) ** 2 - self._included @ self.counts**2

    def _test(self, row: int, signs: Float[np.ndarray, "draws groups"]) -> tuple[float, float]:
        """The p-value of no bias, and the bias whose statistic would just be significant.

        Without bias, a group's difference from the target is as likely with either sign. So
        random signs give the statistic's null distribution: the wild bootstrap.
        """
        differences = self.sums[row] - self.targets
        products = _between(differences, differences) / self._pairs[0]
        rounding2 = ROUNDING**2 * self.squares[row].sum() / self._batches
        as_large = (_quadratic(signs, products) >= products.sum() - rounding2).sum()

        noise = differences - np.outer(self.counts, differences.sum(0) / self._batches)
        null = _quadratic(signs, _between(noise, noise) / self._pairs[0])
        threshold = max(np.quantile(null, 1 - LEVEL / len(self.sums)), 0) + rounding2
        return (1 + int(as_large)) / (1 + len(signs)), float(np.sqrt(threshold))


def _between(first: Sums, second: Sums) -> Float[np.ndarray, "groups groups"]:
    products = first @ second.T
    np.fill_diagonal(products, 0)
    return products


def _quadratic(
    weights: Float[np.ndarray, "cases groups"], matrix: Float[np.ndarray, "groups groups"]
) -> Float[np.ndarray, " cases"]:
    return ((weights @ matrix) * weights).sum(1)
