"""Which recipe beats which, and how to say so without claiming more than the seeds show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from steadygrad.reports.curves import SeedResult, is_penalised
from steadygrad.reports.seed_groups import SeedGroup, by_conditions
from steadygrad.reports.statistics import ALPHA, Gap, holm, welch
from steadygrad.reports.tables import format_cell

METRICS = {"score": "score", "auc": "area under the curve", "final": "final return"}
VERBS = {
    "clear": ("beats", "each beat"),
    "suggestive": ("is probably ahead of", "are each probably ahead of"),
}
EVENTS = {"finished": "ran to the end", "unfinished": "stopped early"}
MOST_WINS_LISTED = 10
MOST_OPEN_PAIRS_LISTED = 2
MOST_SEEDS = 1000  # that the verdict suggests


@dataclass(frozen=True)
class Difference:
    """Two groups of seeds on one metric. The gap is the leader's mean minus the trailer's."""

    metric: str
    leader: str
    trailer: str
    gap: Gap
    adjusted_p: float

    @property
    def finding(self) -> Literal["clear", "suggestive", "open"]:
        if self.adjusted_p < ALPHA:
            return "clear"
        return "suggestive" if self.gap.ci[0] > 0 else "open"


def pairwise_differences(groups: Sequence[SeedGroup]) -> list[Difference]:
    """Every pair that can be judged, on both metrics, corrected for their number."""
    tests = []
    for comparable in by_conditions([group for group in groups if _can_be_judged(group)]).values():
        for metric in _metrics(comparable):
            for pair in combinations(comparable, 2):
                leader, trailer = sorted(pair, key=lambda group: -getattr(group, metric).mean)
                gap = welch(getattr(leader, metric), getattr(trailer, metric))
                tests.append((metric, leader.name, trailer.name, gap))
    adjusted = holm([gap.p for *_, gap in tests])
    return [Difference(*test, p) for test, p in zip(tests, adjusted, strict=True)]


def verdict(groups: Sequence[SeedGroup], differences: Sequence[Difference]) -> Iterator[str]:
    """The verdict, a paragraph at a time."""
    if len(conditions := by_conditions(groups)) > 1:
        terms = "; ".join(map(str, conditions))
        yield f"Rows are compared only if they share an environment and a budget. Here: {terms}."
    if len(groups) == 1 and _can_be_judged(groups[0]):
        yield _single_recipe(groups[0])
    for metric, words in METRICS.items():
        pairs = [pair for pair in differences if pair.metric == metric]
        wins = _wins([pair for pair in pairs if pair.finding != "open"])
        ties = _ties([pair for pair in pairs if pair.finding == "open"])
        findings = filter(None, ("; ".join(wins), "; ".join(ties)))
        for opening, finding in zip(("On", "Also on"), findings, strict=False):
            yield f"{opening} {words}, {finding}."
    if differences:
        ending = "."
        if any(pair.finding == "suggestive" for pair in differences):
            ending = '; "probably" has an interval above 0, but does not survive that.'
        yield (
            "Brackets give the lead and its 95% interval, with the seed as the unit. "
            f'"Beats" allows for all {len(differences)} comparisons made (Holm\'s method){ending}'
        )
    if lone := [group.name for group in groups if group.n == 1]:
        yield (
            f"One seed gives no interval, so nothing is concluded about {_listed(lone)}. "
            "Run 5 seeds or more."
        )
    for group in groups:
        yield from _caveats(group)


def _metrics(comparable: Sequence[SeedGroup]) -> list[str]:
    """The main metric, and the area under the curve if every seed ended an episode."""
    has_area = all(group.auc.n == group.n for group in comparable)
    return [m for m in METRICS if m == comparable[0].metric or (m == "auc" and has_area)]


def _can_be_judged(group: SeedGroup) -> bool:
    # Judging a recipe by only those seeds that have a score would favour the survivors.
    return group.result.n == group.n > 1


def _single_recipe(group: SeedGroup) -> str:
    text = f"Over {group.n} seeds, {group.name} has a {METRICS[group.metric]} of "
    text += f"{format_cell(group.mean)} (95% interval {format_interval(group.ci)})"
    if (auc := group.auc).ci:
        text += f" and an area under the curve of {format_cell(auc.mean)} "
        text += f"({format_interval(auc.ci)})"
    return f"{text}."


def format_interval(interval: tuple[float, float] | None) -> str | None:
    return " to ".join(map(format_cell, interval)) if interval else None


def _wins(pairs: Sequence[Difference]) -> Iterator[str]:
    """A clause for each recipe that trails, starting with the one that trails the most others."""
    leads = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pair.gap.p):
        leads[pair.trailer].append(pair)
    for trailer, ahead in sorted(leads.items(), key=lambda item: -len(item[1])):
        clauses = []
        for finding, (one, several) in VERBS.items():
            leaders = [f"{pair.leader} {_lead(pair)}" for pair in ahead if pair.finding == finding]
            if leaders:
                verb = one if len(leaders) == 1 else several
                clauses.append(f"{_listed(leaders)} {verb} {trailer}")
        yield "; ".join(clauses)
        if len(pairs) > max(MOST_WINS_LISTED, len(ahead)):
            yield f"{len(pairs) - len(ahead)} more pairs have a leader (see the table of pairs)"
            return


def _ties(pairs: Sequence[Difference]) -> list[str]:
    nearest_first = sorted(pairs, key=lambda pair: pair.gap.p)
    if len(pairs) <= MOST_OPEN_PAIRS_LISTED:
        return list(map(_undecided, nearest_first))
    others = f"they cannot tell the recipes apart in {len(pairs) - 1} more pairs"
    return [_undecided(nearest_first[0]), others]


def _undecided(pair: Difference) -> str:
    needed = pair.gap.seeds_needed
    claim = f"these seeds cannot tell {pair.leader} {_lead(pair)} and {pair.trailer} apart"
    if needed is None:
        return f"{claim}: their means are equal"
    count = f"about {needed}" if needed <= MOST_SEEDS else f"over {MOST_SEEDS:,}"
    return f"{claim}: that would take {count} seeds each, if the gap is real"


def _lead(pair: Difference) -> str:
    return f"(+{format_cell(pair.gap.difference)}; {format_interval(pair.gap.ci)})"


def _caveats(group: SeedGroup) -> Iterator[str]:
    seeds_by_caveat = defaultdict(list)
    for seed in group.seeds:
        if caveat := seed_caveat(seed, group.metric):
            seeds_by_caveat[caveat].append(str(seed.history.seed))
    for caveat, seeds in seeds_by_caveat.items():
        noun = "seed" if len(seeds) == 1 else "seeds"
        yield f"{group.name}: {len(seeds)} of {group.n} ({noun} {_listed(seeds)}) {caveat}."


def seed_caveat(seed: SeedResult, metric: str) -> str | None:
    """What happened to a seed whose result was not simply measured, and how it is counted."""
    history = seed.history
    event = EVENTS.get(history.status, history.status)
    if metric == "score" and not is_penalised(history):
        return None
    if seed.final is None:
        return f"{event} with no finished episode, so there is no score and the row is not judged"
    if is_penalised(history):
        return f"{event}; counted, from then on, at the lowest return of any seed's curve or score"
    if history.status != "finished":
        return f"{event}; counted at the level last reached, so the result is provisional"
    if history.final_return is None:
        return "ended no episode in the last tenth of the budget; counted at the level last reached"
    return None


def _listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
