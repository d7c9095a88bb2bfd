"""One seed's learning curve, and the scores that are read from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from steadygrad.runs.history import Budget, History

CURVE_POINTS = 100


@dataclass(frozen=True)
class SeedScore:
    """A seed's results. They are None only if nothing is known about how well it did."""

    history: History
    curve: Float[np.ndarray, " points"] | None = None
    final: float | None = None
    auc: float | None = None
    wobble: float | None = None


def slice_edges(budget: Budget) -> Int[np.ndarray, " points+1"]:
    """The budget cut into near-equal slices, each of which gives one point of a curve."""
    amount = max(budget.amount, 1)
    points = min(CURVE_POINTS, amount)
    return np.arange(points + 1) * amount // points


def score_seeds(histories: Sequence[History]) -> list[SeedScore]:
    """Score every seed of one environment and budget, whether or not it reached the end."""
    means = [_slice_means(history) for history in histories]
    worst = min((float(np.nanmin(m)) for m in means if not np.isnan(m).all()), default=None)
    return [_score(history, m, worst) for history, m in zip(histories, means, strict=True)]


def is_penalised(history: History) -> bool:
    """Whether the seed left no working policy, and so gets the worst return that any seed saw."""
    return history.status == "diverged" or (history.status == "failed" and not history.returns.size)


def _score(history: History, means: Float[np.ndarray, " points"], worst: float | None) -> SeedScore:
    seen = np.flatnonzero(~np.isnan(means))
    if is_penalised(history) and worst is not None:
        afterwards = worst
    elif seen.size:
        ended_at = _ended_at(history)
        afterwards = float(history.returns[ended_at >= 0.9 * ended_at[-1]].mean())
    else:
        return SeedScore(history)

    final = history.final_return
    curve = np.full(len(means), afterwards)
    if seen.size:
        # A seed that ran to the end keeps its last point until then.
        stopped = final is None or is_penalised(history)
        points = np.arange(len(means))
        curve = np.interp(points, seen, means[seen], right=afterwards if stopped else None)
    return SeedScore(
        history,
        curve,
        final=afterwards if final is None else final,
        auc=float(np.average(curve, weights=np.diff(slice_edges(history.budget)))),
        wobble=float(np.diff(means[seen]).std(ddof=1)) if seen.size > 2 else None,
    )


def _slice_means(history: History) -> Float[np.ndarray, " points"]:
    """The mean return of the episodes that ended in each slice; NaN where none did."""
    edges = slice_edges(history.budget)
    points = len(edges) - 1
    slices = np.searchsorted(edges[1:-1], _ended_at(history))
    counts = np.bincount(slices, minlength=points)
    totals = np.bincount(slices, history.returns, minlength=points)
    return np.divide(totals, counts, out=np.full(points, np.nan), where=counts > 0)


def _ended_at(history: History) -> Int[np.ndarray, " episodes"]:
    ended_at = history.steps if history.budget.unit == "steps" else history.episodes
    assert ended_at is not None
    return ended_at
