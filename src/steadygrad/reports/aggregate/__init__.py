"""Recipes over several environments, by their normalised scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float

from steadygrad.reports.aggregate import statistics
from steadygrad.reports.aggregate.statistics import Bootstrap, Estimate
from steadygrad.reports.differences import Finding
from steadygrad.reports.seed_groups import SeedGroup, by_conditions
from steadygrad.reports.statistics import ALPHA, holm

RANDOM = "random"
PROFILE_POINTS = 101


@dataclass(frozen=True)
class Scale:
    """The scores that count as 0 and as 1 on one environment."""

    env: str
    zero: float
    one: float
    from_random: bool  # whether 0 is random play, or else the lowest score of any seed

    @classmethod
    def from_groups(cls, groups: Sequence[SeedGroup]) -> Scale:
        env = str(groups[0].conditions.env)
        random = next((g for g in groups if g.label == RANDOM and not g.learns), None)
        scores = [s for g in groups if g is not random for s in g.per_seed if s is not None]
        # If no seed reaches random play, a scale that starts there would be upside down.
        if random and random.mean is not None and random.mean < max(scores):
            return cls(env, random.mean, max(scores), True)
        scores = [s for g in groups for s in g.per_seed if s is not None]
        return cls(env, min(scores), max(scores), False)

    def normalise(self, group: SeedGroup) -> Float[np.ndarray, " seeds"]:
        return (np.array(group.per_seed, float) - self.zero) / (self.one - self.zero or 1)


@dataclass(frozen=True, eq=False)
class AggregateRow:
    name: str
    learns: bool
    scores: statistics.Scores  # normalised
    iqm: Estimate
    profile: Float[np.ndarray, " points"]
    profile_ci: Float[np.ndarray, "2 points"] | None


@dataclass(frozen=True)
class Improvement:
    """How likely a run of the leader is to score above one of the trailer."""

    leader: str
    trailer: str
    probability: Estimate
    p: float
    adjusted_p: float

    @property
    def finding(self) -> Finding:
        if self.probability.ci is None or self.p >= ALPHA:
            return "open"
        return "clear" if self.adjusted_p < ALPHA else "suggestive"


@dataclass(frozen=True, eq=False)
class Aggregate:
    """The rows that every environment has, in the order given."""

    scales: list[Scale]
    thresholds: Float[np.ndarray, " points"]  # of the performance profiles
    rows: list[AggregateRow]
    improvements: list[Improvement]
    left_out: list[str]

    @classmethod
    def from_groups(cls, groups: Sequence[SeedGroup]) -> Aggregate | None:
        """None unless several environments, at one budget each, have two rows in common."""
        tasks = by_conditions(groups)
        if not 1 < len(tasks) == len({conditions.env for conditions in tasks} - {None}):
            return None
        usable = list(map(_usable, tasks.values()))
        labels = list(dict.fromkeys(group.label for group in groups))
        shared = [label for label in labels if all(label in rows for rows in usable)]
        if len(shared) < 2:
            return None

        scales, rng = (
            [Scale.from_groups(list(u.values())) for u in usable],
            np.random.default_rng(0),
        )
        samples = {
            label: Bootstrap.from_scores(
                [scale.normalise(rows[label]) for scale, rows in zip(scales, usable, strict=True)],
                rng,
            )
            for label in shared
        }
        lowest = min(seeds.min() for sample in samples.values() for seeds in sample.scores)
        thresholds = np.linspace(np.clip(lowest, -1, 0), 1, PROFILE_POINTS)
        rows = [_row(usable[0][label], samples[label], thresholds) for label in shared]
        left_out = [label for label in labels if label not in shared]
        return cls(scales, thresholds, rows, list(_improvements(samples)), left_out)

    @property
    def ranked(self) -> list[AggregateRow]:
        return sorted(self.rows, key=lambda row: -row.iqm.value)

    @property
    def best(self) -> AggregateRow:
        """The recipe with the highest interquartile mean."""
        return min(self.ranked, key=lambda row: not row.learns)

    def against_best(self) -> dict[str, tuple[Estimate, Improvement]]:
        """For each other row, the best recipe's probability of improving on it, and their test."""
        found, best = {}, self.best.name
        for pair in self.improvements:
            value, ci = pair.probability
            if pair.leader == best:
                found[pair.trailer] = pair.probability, pair
            elif pair.trailer == best:
                found[pair.leader] = Estimate(1 - value, ci and (1 - ci[1], 1 - ci[0])), pair
        return {row.name: found[row.name] for row in self.ranked if row.name != best}

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                "name": row.name,
                "iqm": row.iqm.value,
                "ci": row.iqm.ci and list(row.iqm.ci),
                "scores": {s.env: x.tolist() for s, x in zip(self.scales, row.scores, strict=True)},
                "profile": row.profile.tolist(),
                "profile_ci": None if row.profile_ci is None else row.profile_ci.tolist(),
            }
            for row in self.rows
        ]
        improvements = [
            vars(pair)
            | {"probability": pair.probability.value, "finding": pair.finding}
            | {"ci": pair.probability.ci and list(pair.probability.ci)}
            for pair in self.improvements
        ]
        return {
            "rows": rows,
            "improvements": improvements,
            "scales": [dict(vars(scale)) for scale in self.scales],
            "thresholds": self.thresholds.tolist(),
            "left_out": self.left_out,
        }


def _usable(groups: Sequence[SeedGroup]) -> dict[str, SeedGroup]:
    """By label, those whose every seed has a result of the kind that the recipes are judged by."""
    metric = next((group.metric for group in groups if group.learns), "score")
    return {g.label: g for g in groups if g.metric == metric and g.result.n == g.n}


def _row(
    group: SeedGroup, sample: Bootstrap, thresholds: Float[np.ndarray, " points"]
) -> AggregateRow:
    iqm = Estimate.from_replicates(statistics.interquartile_mean(sample), sample)
    profile = statistics.performance_profile(sample, thresholds)
    band = statistics.percentile_interval(profile) if iqm.ci else None
    return AggregateRow(group.label, group.learns, sample.scores, iqm, profile[0].copy(), band)


def _improvements(samples: dict[str, Bootstrap]) -> Iterator[Improvement]:
    pairs = list(combinations(samples, 2))
    p_values = [
        statistics.improvement_p_value(samples[a].scores, samples[b].scores) for a, b in pairs
    ]
    for (a, b), p, adjusted in zip(pairs, p_values, holm(p_values), strict=True):
        chance = statistics.probability_of_improvement(samples[a], samples[b])
        if chance[0] < 0.5:
            a, b, chance = b, a, 1 - chance
        yield Improvement(
            a, b, Estimate.from_replicates(chance, samples[a], samples[b]), p, adjusted
        )
