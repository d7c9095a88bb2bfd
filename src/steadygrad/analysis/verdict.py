"""Which arm beats which, and how to say so without claiming more than the seeds show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from steadygrad.analysis.arms import Arm, by_contest
from steadygrad.analysis.curves import SeedScore, is_penalised
from steadygrad.analysis.statistics import ALPHA, Gap, holm, welch
from steadygrad.analysis.tables import format_cell

METRICS = {"auc": "area under the curve", "final": "final return"}
MOST_WINS_LISTED = 10
MOST_OPEN_PAIRS_LISTED = 2
MOST_SEEDS_SUGGESTED = 1000


@dataclass(frozen=True)
class Difference:
    """Two arms on one metric. The gap is the leader's mean minus the trailer's."""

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


def pairwise_differences(arms: Sequence[Arm]) -> list[Difference]:
    """Every pair that can be judged, on both metrics, corrected for their number."""
    tests = []
    for rivals in by_contest([arm for arm in arms if _can_be_judged(arm)]).values():
        for metric in METRICS:
            for pair in combinations(rivals, 2):
                leader, trailer = sorted(pair, key=lambda arm: -getattr(arm, metric).mean)
                gap = welch(getattr(leader, metric), getattr(trailer, metric))
                tests.append((metric, leader.name, trailer.name, gap))
    adjusted = holm([gap.p for *_, gap in tests])
    return [Difference(*test, p) for test, p in zip(tests, adjusted, strict=True)]


def verdict(arms: Sequence[Arm], differences: Sequence[Difference]) -> Iterator[str]:
    """The verdict, a paragraph at a time."""
    contests = by_contest(arms)
    if len(contests) > 1:
        terms = "; ".join(map(str, contests))
        yield f"Arms are compared only if they share an environment and a budget. Here: {terms}."
    if len(arms) == 1 and _can_be_judged(arms[0]):
        yield _alone(arms[0])
    for metric, words in METRICS.items():
        if pairs := [pair for pair in differences if pair.metric == metric]:
            headline, *rest = _findings(pairs)
            yield f"On {words}, {headline}."
            if rest:
                yield f"Also on {words}, {'; '.join(rest)}."
    if differences:
        yield (
            "Brackets give the lead and its 95% interval, with the seed as the unit. "
            f'"Beats" allows for all {len(differences)} comparisons made (Holm\'s method).'
        )
    if lone := [arm.name for arm in arms if arm.n == 1]:
        yield (
            f"One seed gives no interval, so nothing is concluded about {_listed(lone)}. "
            "Run 5 seeds or more."
        )
    for arm in arms:
        yield from _caveats(arm)


def _can_be_judged(arm: Arm) -> bool:
    # Judging an arm by only those seeds that have a score would favour the survivors.
    return arm.final.n == arm.n > 1


def _alone(arm: Arm) -> str:
    assert arm.ci and arm.auc.ci
    return (
        f"Over {arm.n} seeds, {arm.name} has a final return of {format_cell(arm.mean)} "
        f"(95% interval {format_interval(arm.ci)}) and an area under the curve of "
        f"{format_cell(arm.auc.mean)} ({format_interval(arm.auc.ci)})."
    )


def format_interval(interval: tuple[float, float] | None) -> str | None:
    return " to ".join(map(format_cell, interval)) if interval else None


def _findings(pairs: Sequence[Difference]) -> Iterator[str]:
    """Clauses on one metric, the broadest win first."""
    winners = defaultdict(list)
    for pair in pairs:
        if pair.finding == "clear":
            winners[pair.trailer].append(f"{pair.leader} {_lead(pair)}")
    wins = sum(map(len, winners.values()))
    for trailer, leaders in sorted(winners.items(), key=lambda item: -len(item[1])):
        yield f"{_listed(leaders)} {'beats' if len(leaders) == 1 else 'each beat'} {trailer}"
        if wins > MOST_WINS_LISTED and wins > len(leaders):
            yield f"{wins - len(leaders)} more pairs have a clear winner (see the table of pairs)"
            break

    undecided = sorted((p for p in pairs if p.finding != "clear"), key=lambda p: p.gap.p)
    few = len(undecided) <= MOST_OPEN_PAIRS_LISTED
    yield from map(_undecided, undecided if few else undecided[:1])
    if not few:
        yield f"they cannot tell the arms apart in the other {len(undecided) - 1} pairs either"


def _undecided(pair: Difference) -> str:
    needed = pair.gap.seeds_needed
    if pair.finding == "suggestive":
        claim = (
            f"these seeds suggest that {pair.leader} {_lead(pair)} is ahead of {pair.trailer}, "
            "but cannot tell them apart for certain"
        )
    else:
        claim = f"these seeds cannot tell {pair.leader} {_lead(pair)} and {pair.trailer} apart"
    if needed is None:
        return f"{claim}: their means are equal"
    count = (
        f"about {needed}" if needed <= MOST_SEEDS_SUGGESTED else f"over {MOST_SEEDS_SUGGESTED:,}"
    )
    return f"{claim}: that would take {count} seeds each, if the gap is real"


def _lead(pair: Difference) -> str:
    return f"(+{format_cell(pair.gap.difference)}; {format_interval(pair.gap.ci)})"


def _caveats(arm: Arm) -> Iterator[str]:
    troubled = defaultdict(list)
    for seed in arm.seeds:
        if trouble := _trouble(seed):
            troubled[trouble].append(str(seed.history.seed))
    for trouble, seeds in troubled.items():
        which = f"seed{'s' * (len(seeds) > 1)} {_listed(seeds)}"
        yield f"{arm.name}: {len(seeds)} of {arm.n} ({which}) {trouble}."


def _trouble(seed: SeedScore) -> str | None:
    """What happened to a seed whose score is not simply measured, and what was done about it."""
    history = seed.history
    event = {"finished": "ran to the end", "unfinished": "stopped early"}.get(
        history.status, history.status
    )
    if seed.final is None:
        return f"{event} with no finished episode, so there is no score and the arm is not judged"
    if is_penalised(history):
        return f"{event}; counted, from then on, at the lowest point of any seed's curve"
    if history.status != "finished":
        return f"{event}; counted at the level last reached, so the result is provisional"
    if history.final_return is None:
        return "ended no episode in the last tenth of the budget; counted at the level last reached"
    return None


def _listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
