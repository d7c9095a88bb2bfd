"""Which recipe is best, in a few sentences that claim no more than the corrected tests show."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from steadygrad.reports.curves import SeedResult, is_penalised
from steadygrad.reports.differences import Difference, Finding, Pairs, can_be_judged
from steadygrad.reports.seed_groups import SeedGroup, ranked
from steadygrad.reports.statistics import FEWEST_SEEDS
from steadygrad.reports.tables import format_cell, format_interval

Test = tuple[SeedGroup, SeedGroup, Difference]

METRICS = {"score": "score", "auc": "area under the curve", "final": "final return"}
EVENTS = {"finished": "ran to the end", "unfinished": "stopped early"}
AHEAD = {"clear": "beats", "suggestive": "may be ahead of"}
BEHIND = {"clear": "loses to", "suggestive": "may be behind"}
UNDECIDED = "cannot be told from"
MOST_NAMES = 3  # in one list; more are only counted
MOST_SEEDS = 1000  # that the verdict suggests


def verdict(groups: Sequence[SeedGroup], pairs: Pairs) -> str:
    """The verdict on groups that share their conditions."""
    groups = _with_short_labels(groups)
    judged = [group for group in ranked(groups) if can_be_judged(group)]
    sentences = []
    if recipes := [group for group in judged if group.learns] or judged:
        best, *rivals = recipes
        against = {group: pair for group in judged if (pair := pairs.between(best, group))}
        verbs = {g: verb(pair.finding, pair.leader == best.name) for g, pair in against.items()}
        tied = [group for group in rivals if not against[group].gap.difference]
        opening = _on_best(best, tied, {g.label: verbs[g] for g in rivals if g not in tied})
        if rivals and any(group.learns and group not in judged for group in groups):
            opening = f"Of those that can be judged, {opening}"
        sentences.append(opening)
        if fixed := {group.label: verbs[group] for group in verbs if group not in rivals}:
            sentences.append(f"{best.label if tied else 'It'} {standing(fixed, 'rules')}.")
        sentences += _on_undecided(best, against, pairs)
    if lone := [group.label for group in groups if group.n == 1]:
        sentences.append(
            f"One seed gives no interval, so nothing is concluded about {_names(lone)}. "
            f"Run {FEWEST_SEEDS} seeds or more."
        )
    return " ".join(sentences)


def verb(finding: Finding, leads: bool) -> str:
    return (AHEAD if leads else BEHIND).get(finding, UNDECIDED)


def standing(verbs: Mapping[str, str], noun: str = "recipes") -> str:
    """From each rival's verb: "beats a and b, but cannot be told from c"."""
    if len(verbs) > MOST_NAMES:
        beaten = list(verbs.values()).count(AHEAD["clear"])
        share = "all" if beaten == len(verbs) else f"{beaten or 'none'} of"
        return f"clearly beats {share} the other {len(verbs)} {noun}"

    def clauses(*order: str) -> str:
        rivals = {each: [label for label in verbs if verbs[label] == each] for each in order}
        return " and ".join(f"{each} {listed(rivals[each])}" for each in order if rivals[each])

    parts = clauses(*AHEAD.values()), clauses(UNDECIDED, *BEHIND.values())
    return ", but ".join(filter(None, parts))


def _with_short_labels(groups: Sequence[SeedGroup]) -> Sequence[SeedGroup]:
    """If all the recipes are settings of one named recipe, their settings alone."""
    parts = {group: group.label.partition(":") for group in groups if group.learns}
    one_name = len(parts) > 1 and len({name for name, _, _ in parts.values()}) == 1
    if one_name and all("=" in settings for _, _, settings in parts.values()):
        return [replace(g, label=parts[g][2]) if g.learns else g for g in groups]
    return groups


def _on_best(best: SeedGroup, tied: Sequence[SeedGroup], verbs: Mapping[str, str]) -> str:
    metric, mean = METRICS[best.metric], format_cell(best.mean)
    if tied:
        tie = f"{_names([group.label for group in (best, *tied)])} tie at a {metric} of {mean}"
        return f"{tie}; {best.label} {standing(verbs)}." if verbs else f"{tie}."
    if not verbs:
        interval = f"95% interval {format_interval(best.ci)}"
        return f"{best.label} has a {metric} of {mean} over {best.n} seeds ({interval})."
    if set(verbs.values()) == {AHEAD["clear"]}:
        beaten = _names(list(verbs), "other recipes")
        return f"{best.label} is the best recipe: its {metric} of {mean} clearly beats {beaten}."
    opening = f"{best.label} has the highest {metric}, {mean}"
    if AHEAD["clear"] in verbs.values():
        return f"{opening}, and {standing(verbs)}."
    if len(verbs) == 1:
        return f"{opening}, but does not clearly beat {listed(list(verbs))}."
    return f"{opening}, but no lead over another recipe is clear."


def _on_undecided(
    best: SeedGroup, against: Mapping[SeedGroup, Difference], pairs: Pairs
) -> Iterator[str]:
    """Who learns faster among the closest rivals, and how many seeds would settle the rest."""
    undecided = {group: pair for group, pair in against.items() if pair.finding != "clear"}
    close = [group for group in undecided if group.learns][:MOST_NAMES]
    tests = [(best, g, pair) for g, pair in undecided.items() if g in close or not g.learns]
    by_area = sorted([best, *close], key=lambda group: -(group.auc.mean or 0))
    areas = [(a, b, d) for a, b in combinations(by_area, 2) if (d := pairs.between(a, b, "auc"))]
    if clear := [test for test in areas if test[2].finding == "clear"]:
        yield _faster(clear, "learns", "learn")
        tests = [test for test in tests if all(test[1] is not slow for _, slow, _ in clear)]
    elif sum(group.learns for group in against) <= MOST_NAMES:  # among many, hints are mostly luck
        if hints := [test for test in areas if test[2].finding == "suggestive"]:
            yield _faster(hints, "may learn", "may learn")
        tests += areas if hints else []
    if not clear and not any(pair.gap.difference for *_, pair in tests):
        tests = areas  # no number of seeds parts equal scores
    if options := [
        (n, a.label, b.label, d.metric) for a, b, d in tests if (n := d.gap.seeds_needed)
    ]:
        needed, first, second, metric = min(options, key=lambda option: option[0])
        question = "which learns faster" if metric == "auc" else "it"
        if len(against) > 1:
            question = f"{first} against {second}{' on AUC' if metric == 'auc' else ''}"
        if needed > MOST_SEEDS:
            yield f"Even {MOST_SEEDS:,} seeds may not settle {question}."
        else:
            yield f"To settle {question}, run about {needed} seeds."


def _faster(leads: Sequence[Test], singular: str, plural: str) -> str:
    """The most that one clause can say of these leads in area: who leads one, or whom one leads."""
    fast = [leader.label for leader, trailer, _ in leads if trailer is leads[-1][1]]
    slow = [trailer.label for leader, trailer, _ in leads if leader is leads[0][0]]
    if len(slow) >= len(fast):
        return f"By AUC, {leads[0][0].label} {singular} faster than {listed(slow)}."
    return f"By AUC, {listed(fast)} {plural} faster than {leads[-1][1].label}."


def caveats(groups: Sequence[SeedGroup]) -> Iterator[str]:
    """A sentence for each way in which some seeds' results were not simply measured."""
    affected = defaultdict(list)
    for group in groups:
        seeds = defaultdict(list)
        for seed in group.seeds:
            seeds[seed_caveat(seed, group.metric)].append(str(seed.history.seed))
        for caveat, found in seeds.items():
            which = f"{'seed' if len(found) == 1 else 'seeds'} {listed(found)}"
            affected[caveat].append(f"{group.name}, {len(found)} of {group.n} ({which})")
    return (f"{'; '.join(rows)}: {caveat}." for caveat, rows in affected.items() if caveat)


def seed_caveat(seed: SeedResult, metric: str) -> str | None:
    """What happened to a seed whose result was not simply measured, and how it is counted."""
    history = seed.history
    event = EVENTS.get(history.status, history.status)
    if metric == "score" and seed.score is not None and not is_penalised(history):
        return None
    if seed.final is None:
        return f"{event} with no finished episode, so there is no score and the row is not judged"
    if is_penalised(history):
        return f"{event}, and counts from then on as the lowest return of any seed"
    if history.status != "finished":
        return f"{event}, and counts at the level last reached, so the result is provisional"
    if history.final_return is None:
        return "ended no episode in the last tenth, and counts at the level last reached"
    return None


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def _names(labels: Sequence[str], noun: str = "recipes") -> str:
    return listed(labels) if len(labels) <= MOST_NAMES else f"{len(labels)} {noun}"
