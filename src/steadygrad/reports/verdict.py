"""Which arm beats which, and how to say so without claiming more than the seeds show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from steadygrad.reports.curves import SeedScore, is_penalised
from steadygrad.reports.seed_groups import Arm, by_contest
from steadygrad.reports.statistics import ALPHA, Gap, holm, welch
from steadygrad.reports.tables import format_cell

METRICS = {"score": "score", "auc": "area under the curve", "final": "final return"}
VERBS = {
    "clear": ("beats", "each beat"),
    "suggestive": ("is probably ahead of", "are each probably ahead of"),
}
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
        for metric in _metrics(rivals):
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
        pairs = [pair for pair in differences if pair.metric == metric]
        wins = _wins([pair for pair in pairs if pair.finding != "open"])
        ties = _ties([pair for pair in pairs if pair.finding == "open"])
        findings = filter(None, ("; ".join(wins), "; ".join(ties)))
        for opening, finding in zip(("On", "Also on"), findings, strict=False):
            yield f"{opening} {words}, {finding}."
    if differences:
        hedged = any(pair.finding == "suggestive" for pair in differences)
        yield (
            "Brackets give the lead and its 95% interval, with the seed as the unit. "
            f'"Beats" allows for all {len(differences)} comparisons made (Holm\'s method)'
            + (
                '; "probably" has an interval above 0, but does not survive that.'
                if hedged
                else "."
            )
        )
    if lone := [arm.name for arm in arms if arm.n == 1]:
        yield (
            f"One seed gives no interval, so nothing is concluded about {_listed(lone)}. "
            "Run 5 seeds or more."
        )
    for arm in arms:
        yield from _caveats(arm)


def _metrics(rivals: Sequence[Arm]) -> list[str]:
    """The result, and the area under the curve unless some seed ended no episode in training."""
    has_area = all(arm.auc.n == arm.n for arm in rivals)
    return [m for m in METRICS if m == rivals[0].metric or (m == "auc" and has_area)]


def _can_be_judged(arm: Arm) -> bool:
    # Judging an arm by only those seeds that have a score would favour the survivors.
    return arm.result.n == arm.n > 1


def _alone(arm: Arm) -> str:
    area = f"an area under the curve of {format_cell(arm.auc.mean)} ({format_interval(arm.auc.ci)})"
    return (
        f"Over {arm.n} seeds, {arm.name} has a {METRICS[arm.metric]} of {format_cell(arm.mean)} "
        f"(95% interval {format_interval(arm.ci)}){f' and {area}' if arm.auc.ci else ''}."
    )


def format_interval(interval: tuple[float, float] | None) -> str | None:
    return " to ".join(map(format_cell, interval)) if interval else None


def _wins(pairs: Sequence[Difference]) -> Iterator[str]:
    """A clause for each arm that trails, the broadest first."""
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


def _ties(pairs: Sequence[Difference]) -> Iterator[str]:
    nearest_first = sorted(pairs, key=lambda pair: pair.gap.p)
    few = len(pairs) <= MOST_OPEN_PAIRS_LISTED
    yield from map(_undecided, nearest_first if few else nearest_first[:1])
    if not few:
        yield f"they cannot tell the arms apart in {len(pairs) - 1} more pairs"


def _undecided(pair: Difference) -> str:
    needed = pair.gap.seeds_needed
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
        if trouble := trouble_of(seed, arm.metric):
            troubled[trouble].append(str(seed.history.seed))
    for trouble, seeds in troubled.items():
        which = f"seed{'s' * (len(seeds) > 1)} {_listed(seeds)}"
        yield f"{arm.name}: {len(seeds)} of {arm.n} ({which}) {trouble}."


def trouble_of(seed: SeedScore, metric: str) -> str | None:
    """What happened to a seed whose score is not simply measured, and what was done about it."""
    history = seed.history
    event = {"finished": "ran to the end", "unfinished": "stopped early"}.get(
        history.status, history.status
    )
    if metric == "score" and not is_penalised(history):
        return None
    if seed.final is None:
        return f"{event} with no finished episode, so there is no score and the arm is not judged"
    if is_penalised(history):
        return f"{event}; counted, from then on, at the lowest return of any seed's curve or score"
    if history.status != "finished":
        return f"{event}; counted at the level last reached, so the result is provisional"
    if history.final_return is None:
        return "ended no episode in the last tenth of the budget; counted at the level last reached"
    return None


def _listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
