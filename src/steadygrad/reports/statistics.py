"""Intervals and tests over seeds. Each seed gives one number, however many episodes it played."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8
FEWEST_SEEDS = 5  # that is ever suggested

Interval = tuple[float, float]


def t_quantile(degrees_of_freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


def half_width(values: Float[np.ndarray, "seeds *points"]) -> Float[np.ndarray, "*points"]:
    """Half of the 95% t interval of the mean over two or more seeds."""
    n = len(values)
    return t_quantile(n - 1) * values.std(axis=0, ddof=1) / math.sqrt(n)


@dataclass(frozen=True)
class Summary:
    """The mean over seeds. One seed has no deviation and no interval."""

    n: int
    mean: float | None = None
    sd: float | None = None
    ci: Interval | None = None

    @classmethod
    def from_values(cls, per_seed: Sequence[float | None]) -> Summary:
        values = np.array([value for value in per_seed if value is not None])
        if len(values) < 2:
            return cls(len(values), float(values[0]) if len(values) else None)
        mean = float(values.mean())
        if _is_rounding(np.ptp(values), mean):
            return cls(len(values), mean, 0.0, (mean, mean))
        half = float(half_width(values))
        return cls(len(values), mean, float(values.std(ddof=1)), (mean - half, mean + half))


@dataclass(frozen=True)
class Gap:
    """One mean minus another."""

    difference: float
    ci: Interval
    p: float
    seeds_needed: int | None  # in each group, to show a gap of this size; None for no gap


def welch(first: Summary, second: Summary, tests: int = 1) -> Gap:
    """Welch's t interval and test, which let the two groups differ in variance and in seeds.

    The number of `tests` made together changes only the seeds needed.
    """
    assert first.mean is not None and first.sd is not None
    assert second.mean is not None and second.sd is not None
    difference = first.mean - second.mean
    if _is_rounding(difference, first.mean):
        difference = 0.0
    spread = math.hypot(first.sd, second.sd)
    so_far = min(first.n, second.n)
    needed = _seeds_needed(spread / difference, so_far, ALPHA / tests) if difference else None
    if spread == 0:
        # A t test would be certain after two seeds. The exact permutation test is not.
        p = 2 / math.comb(first.n + second.n, first.n) if difference else 1.0
        return Gap(difference, (difference, difference), p, needed)
    errors = first.sd / math.sqrt(first.n), second.sd / math.sqrt(second.n)
    error = math.hypot(*errors)
    degrees = 1 / (
        (errors[0] / error) ** 4 / (first.n - 1) + (errors[1] / error) ** 4 / (second.n - 1)
    )
    half = t_quantile(degrees) * error
    p = 2 * float(stdtr(degrees, -abs(difference) / error))
    return Gap(difference, (difference - half, difference + half), p, needed)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values raised so that the chance of any false claim among them all stays at ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _seeds_needed(spread_over_gap: float, seeds_so_far: int, alpha: float) -> int:
    """n = (z_{1-α/2} + z_power)² (σ₁² + σ₂²) / gap², and z²/4 more because σ is estimated."""
    z = ndtri(1 - alpha / 2)
    normal = ((z + ndtri(POWER)) * spread_over_gap) ** 2
    return max(math.ceil(normal) + math.ceil(z**2 / 4), seeds_so_far + 1, FEWEST_SEEDS)


def _is_rounding(difference: float, size: float) -> bool:
    return abs(difference) <= 1e-12 * abs(size)
