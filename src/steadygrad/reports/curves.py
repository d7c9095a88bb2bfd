"""Learning curves, and the results that are read from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from steadygrad.runs.history import Budget, History

CURVE_POINTS = 100


@dataclass(frozen=True)
class SeedResult:
    """A seed's results. They are None only if nothing is known about how well it did."""

    history: History
    score: float | None = None
    final: float | None = None
    auc: float | None = None
    wobble: float | None = None


def slice_edges(budget: Budget) -> Int[np.ndarray, " points+1"]:
    """The budget cut into near-equal slices, each of which gives one point of a curve."""
    amount = max(budget.amount, 1)
    points = min(CURVE_POINTS, amount)
    return np.arange(points + 1) * amount // points


def measured_curves(
    histories: Sequence[History],
) -> tuple[Float[np.ndarray, " points"], Float[np.ndarray, "seeds points"]]:
    """Where each slice's episodes ended on average, and every seed's mean return over them.

    Slices are joined until each seed has an episode in them, so no value is made up.
    """
    counts, totals, x_sums = np.stack([_slice_sums(history) for history in histories], axis=1)
    starts, seen = [0], np.zeros(len(histories), bool)
    for index, ended in enumerate(counts.T > 0, 1):
        if (seen := seen | ended).all():
            starts.append(index)
            seen[:] = False
    if len(starts) == 1:
        return np.zeros(0), np.zeros((len(histories), 0))
    counts, totals, x_sums = (
        np.add.reduceat(sums[:, : starts[-1]], starts[:-1], axis=1)
        for sums in (counts, totals, x_sums)
    )
    return (x_sums / counts).mean(0), totals / counts


def seed_results(histories: Sequence[History]) -> list[SeedResult]:
    """The results of each seed of one environment and budget, finished or not."""
    means = [_slice_means(history) for history in histories]
    lows = [float(np.nanmin(m)) for m in means if not np.isnan(m).all()]
    scores = [h.score for h in histories if h.learns and h.score is not None]
    worst = min(lows + scores, default=None)
    return [_result(history, m, worst) for history, m in zip(histories, means, strict=True)]


def is_penalised(history: History) -> bool:
    """Whether the seed left no working policy, and so gets the worst return that any seed saw."""
    failed_at_once = history.status == "failed" and not history.returns.size
    return history.learns and (history.status == "diverged" or failed_at_once)


def _result(
    history: History, means: Float[np.ndarray, " points"], worst: float | None
) -> SeedResult:
    seen = np.flatnonzero(~np.isnan(means))
    score, final = history.score, history.final_return
    if is_penalised(history) and worst is not None:
        score, final, last_level = worst, None, worst
    elif seen.size:
        last_level = float(history.returns[history.ended_at >= 0.9 * history.ended_at[-1]].mean())
    else:
        return SeedResult(history, score)

    # The area needs a height in every slice. A seed that ran to the end keeps its last one.
    heights = np.full(len(means), last_level)
    if seen.size:
        right = last_level if final is None else None
        heights = np.interp(np.arange(len(means)), seen, means[seen], right=right)
    auc = float(np.average(heights, weights=np.diff(slice_edges(history.budget))))
    wobble = float(np.diff(means[seen]).std(ddof=1)) if seen.size > 2 else None
    return SeedResult(history, score, last_level if final is None else final, auc, wobble)


def _slice_sums(history: History) -> Float[np.ndarray, "3 points"]:
    """Of the episodes that ended in each slice: their count, and sums of returns and of x."""
    edges, ended_at = slice_edges(history.budget), history.ended_at
    slices = np.searchsorted(edges[1:-1], ended_at)
    terms = None, history.returns, ended_at
    return np.array([np.bincount(slices, term, len(edges) - 1) for term in terms], float)


def _slice_means(history: History) -> Float[np.ndarray, " points"]:
    """The mean return of the episodes that ended in each slice; NaN where none did."""
    counts, totals, _ = _slice_sums(history)
    return np.divide(totals, counts, out=np.full(len(counts), np.nan), where=counts > 0)
