"""The tables of a comparison: by arm, by pair, by seed, and one for other programs to read."""

from collections.abc import Sequence

from steadygrad.analysis.arms import Arm, episodes_used
from steadygrad.analysis.curves import SeedScore
from steadygrad.analysis.tables import Table, format_cell
from steadygrad.analysis.verdict import METRICS, Difference, format_interval

KEY = (
    "final: mean return in the last tenth of the budget. AUC: area under the curve, as the mean "
    "return over the whole budget. wobble: sd of the curve's change from point to point."
)


def arm_table(arms: Sequence[Arm], *, each_seed: bool) -> Table:
    columns = ["name", "n", "final", "sd", "95% interval", "AUC", "wobble", "steps", "episodes"]
    rows = [
        [
            a.name,
            a.n,
            a.mean,
            a.sd,
            format_interval(a.ci),
            a.auc.mean,
            a.wobble,
            a.steps,
            a.episodes,
        ]
        for a in arms
    ]
    if each_seed:
        columns.append("final, each seed")
        for row, arm in zip(rows, arms, strict=True):
            row.append(" ".join(map(_marked_score, arm.seeds)))
    marked = each_seed and any(_is_marked(seed) for arm in arms for seed in arm.seeds)
    return Table(columns, rows, "Arms", [KEY + " *: see the verdict on this seed." * marked])


def pair_table(differences: Sequence[Difference]) -> Table:
    columns = ["metric", "leader", "trailer", "lead", "95% interval", "Holm p", "finding", "seeds"]
    rows = [
        (
            *(METRICS[pair.metric], pair.leader, pair.trailer, pair.gap.difference),
            *(format_interval(pair.gap.ci), pair.adjusted_p, pair.finding),
            None if pair.finding == "clear" else pair.gap.seeds_needed,
        )
        for pair in differences
    ]
    key = (
        "clear: holds after allowing for every comparison here. suggestive: the interval is above "
        "0, but that could be luck. open: the interval includes 0. seeds: about how many each arm "
        "needs for an 80% chance of an interval above 0, if the lead is as large as it looks."
    )
    return Table(columns, rows, "Pairs", [key])


def seed_table(arms: Sequence[Arm]) -> Table:
    columns = ["name", "seed", "status", "final", "AUC", "wobble", "steps", "episodes"]
    rows = [
        (
            *(arm.name, str(seed.history.seed), seed.history.status),
            *(seed.final, seed.auc, seed.wobble),
            *(seed.history.steps_used, episodes_used(seed.history)),
        )
        for arm in arms
        for seed in arm.seeds
    ]
    return Table(columns, rows, "Seeds")


def data_table(arms: Sequence[Arm]) -> Table:
    """One value in each cell, so that a spreadsheet can compute with all of them."""
    seeds = list(dict.fromkeys(seed.history.seed for arm in arms for seed in arm.seeds))
    columns = [
        *("name", "n", "mean", "sd", "ci_low", "ci_high"),
        *("auc", "auc_sd", "auc_ci_low", "auc_ci_high", "wobble", "steps", "episodes"),
        *("cut_short", "env", "budget", "budget_unit"),
        *(f"seed_{seed}" for seed in seeds),
    ]
    rows = [
        (
            *(arm.name, arm.n, arm.mean, arm.sd, *(arm.ci or (None, None))),
            *(arm.auc.mean, arm.auc.sd, *(arm.auc.ci or (None, None))),
            *(arm.wobble, arm.steps, arm.episodes, arm.cut_short),
            *(arm.contest.env, arm.contest.budget.amount, arm.contest.budget.unit),
            *map({seed.history.seed: seed.final for seed in arm.seeds}.get, seeds),
        )
        for arm in arms
    ]
    return Table(columns, rows)


def _is_marked(seed: SeedScore) -> bool:
    return seed.history.status != "finished" or seed.history.final_return is None


def _marked_score(seed: SeedScore) -> str:
    return format_cell(seed.final) + "*" * _is_marked(seed)
