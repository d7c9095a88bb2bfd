"""The tables of a comparison: by arm, by pair, by seed, and one for other programs to read."""

from collections.abc import Callable, Sequence

from steadygrad.reports.seed_groups import Arm, episodes_used
from steadygrad.reports.tables import Cell, Table, format_cell
from steadygrad.reports.verdict import METRICS, Difference, format_interval, trouble_of

SCORE_KEY = "score: the final policy's mean return on fresh episodes. "
KEY = (
    "final: mean return in the last tenth of training. AUC: area under the curve, as the mean "
    "return over all of training. wobble: sd of the curve's change from point to point."
)


def arm_table(arms: Sequence[Arm], *, each_seed: bool) -> Table:
    metric = " or ".join(sorted({arm.metric for arm in arms}, reverse=True))
    columns: dict[str, Callable[[Arm], Cell]] = {
        "name": lambda arm: arm.name,
        "n": lambda arm: arm.n,
        metric: lambda arm: arm.mean,
        "sd": lambda arm: arm.sd,
        "95% interval": lambda arm: format_interval(arm.ci),
    }
    columns.setdefault("final", lambda arm: arm.final.mean)
    columns |= {
        "AUC": lambda arm: arm.auc.mean,
        "wobble": lambda arm: arm.wobble,
        "steps": lambda arm: arm.steps,
        "episodes": lambda arm: arm.episodes,
    }
    key = KEY if metric == "final" else SCORE_KEY + KEY
    if each_seed:
        columns[f"{metric}, each seed"] = _each_seed
        if any("*" in _each_seed(arm) for arm in arms):
            key += " *: see the verdict on this seed."
    rows = [[cell(arm) for cell in columns.values()] for arm in arms]
    return Table(list(columns), rows, "Arms", [key])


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
    columns = ["name", "seed", "status", "score", "final", "AUC", "wobble", "steps", "episodes"]
    rows = [
        (
            *(arm.name, str(seed.history.seed), seed.history.status),
            *(seed.history.score, seed.final, seed.auc, seed.wobble),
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
        *("cut_short", "env", "budget", "budget_unit", "metric", "final"),
        *(f"seed_{seed}" for seed in seeds),
    ]
    rows = [
        (
            *(arm.name, arm.n, arm.mean, arm.sd, *(arm.ci or (None, None))),
            *(arm.auc.mean, arm.auc.sd, *(arm.auc.ci or (None, None))),
            *(arm.wobble, arm.steps, arm.episodes, arm.cut_short),
            *(arm.contest.env, arm.contest.budget.amount, arm.contest.budget.unit),
            *(arm.metric, arm.final.mean),
            *map({s.history.seed: getattr(s, arm.metric) for s in arm.seeds}.get, seeds),
        )
        for arm in arms
    ]
    return Table(columns, rows)


def _each_seed(arm: Arm) -> str:
    marks = ("*" if trouble_of(seed, arm.metric) else "" for seed in arm.seeds)
    return " ".join(map(str.__add__, map(format_cell, arm.per_seed), marks))
