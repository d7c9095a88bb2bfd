"""Group seeds by recipe, environment and budget, so that only like is compared with like."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from steadygrad.reports.curves import SeedResult, seed_results
from steadygrad.reports.statistics import Summary
from steadygrad.runs.history import Budget, History

Metric = Literal["score", "final"]


@dataclass(frozen=True)
class Conditions:
    """The environments and budget, which two groups must share to be compared."""

    env: str | None
    budget: Budget
    eval_env: str | None

    def __str__(self) -> str:
        budget = f"{self.budget.amount:,} {self.budget.unit}"
        held_out = self.eval_env and f"scored on {self.eval_env}"
        return ", ".join(filter(None, (self.env, budget, held_out)))


@dataclass(frozen=True, eq=False)
class SeedGroup:
    """The seeds of one recipe. `mean`, `sd`, `ci` and `per_seed` are of its `metric`."""

    name: str  # unique in a report
    label: str  # unique among the groups of these conditions
    conditions: Conditions
    seeds: Sequence[SeedResult]
    metric: Metric

    @cached_property
    def score(self) -> Summary:
        return Summary.from_values([seed.score for seed in self.seeds])

    @cached_property
    def final(self) -> Summary:
        return Summary.from_values([seed.final for seed in self.seeds])

    @property
    def result(self) -> Summary:
        return getattr(self, self.metric)

    @cached_property
    def auc(self) -> Summary:
        return Summary.from_values([seed.auc for seed in self.seeds])

    @property
    def learns(self) -> bool:
        return self.seeds[0].history.learns

    @property
    def best_scores(self) -> list[float | None]:
        return [seed.history.best_score for seed in self.seeds]

    @cached_property
    def info(self) -> dict[str, list[float | None]]:
        """Each seed's mean of each number from `info`; None where it is missing or not finite."""
        found = [seed.history.info for seed in self.seeds]
        finite = [{k: float(v) for k, v in info.items() if math.isfinite(v)} for info in found]
        return {key: [each.get(key) for each in finite] for info in found for key in info}

    @property
    def n(self) -> int:
        return len(self.seeds)

    @property
    def mean(self) -> float | None:
        return self.result.mean

    @property
    def sd(self) -> float | None:
        return self.result.sd

    @property
    def ci(self) -> tuple[float, float] | None:
        return self.result.ci

    @property
    def per_seed(self) -> list[float | None]:
        return [getattr(seed, self.metric) for seed in self.seeds]

    @property
    def wobble(self) -> float | None:
        return Summary.from_values([seed.wobble for seed in self.seeds]).mean

    @property
    def steps(self) -> int | None:
        return _mean_count([seed.history.steps_used for seed in self.seeds])

    @property
    def episodes(self) -> int | None:
        return _mean_count([seed.history.episodes_used for seed in self.seeds])

    @property
    def cut_short(self) -> int:
        """How many seeds diverged, failed or are unfinished."""
        return sum(seed.history.status != "finished" for seed in self.seeds)

    def __repr__(self) -> str:
        return f"SeedGroup({self.name!r}, n={self.n}, mean={self.mean}, sd={self.sd}, ci={self.ci})"


def by_conditions(groups: Sequence[SeedGroup]) -> dict[Conditions, list[SeedGroup]]:
    comparable = defaultdict(list)
    for group in groups:
        comparable[group.conditions].append(group)
    return comparable


def ranked(groups: Sequence[SeedGroup]) -> list[SeedGroup]:
    """Best first, with ties broken by the area under the curve."""

    def means(group: SeedGroup) -> list[float]:
        return [-math.inf if mean is None else mean for mean in (group.mean, group.auc.mean)]

    return sorted(groups, key=means, reverse=True)


def group_seeds(histories: Sequence[History]) -> tuple[list[SeedGroup], list[str]]:
    """The groups in first-seen order, and a note on each assumption made to form them."""
    notes: list[str] = []
    named_envs = {history.env for history in histories if history.env}
    only_env = next(iter(named_envs)) if len(named_envs) == 1 else None

    entries: dict[tuple[str, str, Conditions], list[History]] = {}
    for name, label, runs in _named_groups([_finite(h, notes) for h in histories], notes):
        if only_env and not runs[0].env:
            notes.append(f"{name} does not name its environment; it is taken to be {only_env}.")
        conditions = Conditions(runs[0].env or only_env, runs[0].budget, runs[0].eval_env)
        taken = any(key[1:] == (label, conditions) for key in entries)
        entries[name, name if taken else label, conditions] = runs

    groups = {}
    for conditions in dict.fromkeys(conditions for *_, conditions in entries):
        comparable = {key: runs for key, runs in entries.items() if key[2] == conditions}
        seeds = seed_results([run for runs in comparable.values() for run in runs])
        metric, each = _metric(seeds, conditions, notes), iter(seeds)
        for key, runs in comparable.items():
            own = [next(each) for _ in runs]
            groups[key] = SeedGroup(*key, own, metric if runs[0].learns else "score")
    return [groups[key] for key in entries], notes


def _metric(seeds: Sequence[SeedResult], conditions: Conditions, notes: list[str]) -> Metric:
    """What the recipes are judged by: the score, if every seed that trained has one."""
    trained = [seed for seed in seeds if seed.history.learns]
    lacking = sum(seed.score is None for seed in trained)
    if lacking and any(seed.history.score is not None for seed in seeds):
        notes.append(
            f"{lacking} of {len(trained)} runs on {conditions} have no score, so all are judged "
            "by their final return in training."
        )
        if len(trained) < len(seeds):
            notes.append("A row that does not learn has only a score, so it is not compared.")
    scored = any(seed.history.score is not None for seed in trained)
    return "score" if scored and not lacking else "final"


def _named_groups(
    histories: Sequence[History], notes: list[str]
) -> Iterator[tuple[str, str, list[History]]]:
    """Seeds that may be pooled, after their name and their label."""
    groups = defaultdict(list)
    for history in histories:
        conditions = Conditions(history.env, history.budget, history.eval_env)
        groups[history.label, conditions].append(history)
    uses = Counter(label for label, _ in groups)
    for (label, conditions), runs in groups.items():
        name = label if uses[label] == 1 else f"{label} ({conditions})"
        for repeat, distinct in enumerate(_distinct_seeds(name, runs, notes), start=1):
            suffix = "" if repeat == 1 else f" (run {repeat})"
            yield name + suffix, label + suffix, distinct


def _distinct_seeds(name: str, runs: list[History], notes: list[str]) -> list[list[History]]:
    """Sets of runs in which no seed comes twice, since a repeat is not fresh evidence."""
    sets: list[dict[int | str, History]] = [{}]
    copied, differing = [], []
    for run in runs:
        for seeds in sets:
            if run.seed not in seeds:
                seeds[run.seed] = run
                break
            shorter, longer = sorted(
                (run, seeds[run.seed]), key=lambda h: (len(h.returns), h.score is not None)
            )
            if np.array_equal(shorter.returns, longer.returns[: len(shorter.returns)]):
                seeds[run.seed] = longer
                copied.append(run.seed)
                break
            differing.append(run.seed)
        else:
            sets.append({run.seed: run})
    for repeated, outcome in (
        (copied, "with the same episodes, and counted once"),
        (differing, "with other episodes, and shown in a row apart"),
    ):
        if repeated:
            listed = ", ".join(map(str, dict.fromkeys(repeated)))
            notes.append(f"{name}, seed {listed}: given more than once {outcome}.")
    return [list(seeds.values()) for seeds in sets]


def _finite(history: History, notes: list[str]) -> History:
    """The history without NaN or infinite returns. A seed whose log ends in one has diverged."""
    keep = np.isfinite(history.returns)
    if keep.all():
        return history
    notes.append(
        f"{history.label}, seed {history.seed}: {np.sum(~keep):,} of {len(keep):,} returns are NaN "
        "or infinite, and enter no mean."
    )
    return replace(
        history,
        returns=history.returns[keep],
        steps=None if history.steps is None else history.steps[keep],
        episodes=None if history.episodes is None else history.episodes[keep],
        status=history.status if keep[-1] else "diverged",
    )


def _mean_count(counts: Sequence[int | None]) -> int | None:
    mean = Summary.from_values(counts).mean
    return None if mean is None else round(mean)
