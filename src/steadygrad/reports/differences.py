"""Tests between the rows of a comparison, corrected for their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from steadygrad.reports.seed_groups import SeedGroup, by_conditions
from steadygrad.reports.statistics import ALPHA, Gap, holm, welch

Finding = Literal["clear", "suggestive", "open"]


@dataclass(frozen=True)
class Difference:
    """Two groups of seeds on one metric. The gap is the leader's mean minus the trailer's."""

    metric: str
    leader: str
    trailer: str
    gap: Gap
    adjusted_p: float

    @property
    def finding(self) -> Finding:
        if self.adjusted_p < ALPHA:
            return "clear"
        return "suggestive" if self.gap.ci[0] > 0 else "open"


class Pairs:
    """Finds the difference between two groups, in either order."""

    def __init__(self, differences: Sequence[Difference]) -> None:
        self._found = {(d.metric, frozenset((d.leader, d.trailer))): d for d in differences}

    def between(self, one: SeedGroup, other: SeedGroup, metric: str = "") -> Difference | None:
        return self._found.get((metric or one.metric, frozenset((one.name, other.name))))


def can_be_judged(group: SeedGroup) -> bool:
    # Judging a recipe by only those seeds that have a score would favour the survivors.
    return group.result.n == group.n > 1


def pairwise_differences(groups: Sequence[SeedGroup]) -> list[Difference]:
    """Every pair that can be judged, on the main metric and on the area under the curve."""
    judged = by_conditions([group for group in groups if can_be_judged(group)])
    pairs = [pair for comparable in judged.values() for pair in _pairs(comparable)]
    gaps = [welch(getattr(a, metric), getattr(b, metric), len(pairs)) for metric, a, b in pairs]
    adjusted = holm([gap.p for gap in gaps])
    return [
        Difference(metric, leader.name, trailer.name, gap, p)
        for (metric, leader, trailer), gap, p in zip(pairs, gaps, adjusted, strict=True)
    ]


def _pairs(groups: Sequence[SeedGroup]) -> Iterator[tuple[str, SeedGroup, SeedGroup]]:
    """The metric, the leader and the trailer. Areas count if every learner's seed has one."""
    learners = [group for group in groups if group.learns]
    entrants = {
        "score": [group for group in groups if group.metric == "score"],
        "auc": learners if all(group.auc.n == group.n for group in learners) else [],
        "final": [group for group in groups if group.metric == "final"],
    }
    for metric, members in entrants.items():
        for pair in combinations(members, 2):
            leader, trailer = sorted(pair, key=lambda group: -getattr(group, metric).mean)
            yield metric, leader, trailer
