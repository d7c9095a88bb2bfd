"""The tables of a comparison: by recipe, by pair, by seed, and one for other programs to read."""

from collections.abc import Sequence

from steadygrad.reports.seed_groups import SeedGroup
from steadygrad.reports.tables import Cell, Table, format_cell
from steadygrad.reports.verdict import METRICS, Difference, format_interval, seed_caveat

SCORE_LEGEND = "score: the final policy's mean return on fresh episodes. "
LEGEND = (
    "final: mean return in the last tenth of training. AUC: area under the curve, as the mean "
    "return over all of training. wobble: sd of the curve's change from point to point."
)


def recipe_table(groups: Sequence[SeedGroup], *, each_seed: bool) -> Table:
    metric = " or ".join(sorted({group.metric for group in groups}, reverse=True))
    rows: list[dict[str, Cell]] = [
        {
            "name": group.name,
            "n": group.n,
            metric: group.mean,
            "sd": group.sd,
            "95% interval": format_interval(group.ci),
            "final": group.final.mean,  # one column with the metric's, if that is "final"
            "AUC": group.auc.mean,
            "wobble": group.wobble,
            "steps": group.steps,
            "episodes": group.episodes,
            **({f"{metric}, each seed": _each_seed(group)} if each_seed else {}),
        }
        for group in groups
    ]
    legend = LEGEND if metric == "final" else SCORE_LEGEND + LEGEND
    if each_seed and any("*" in _each_seed(group) for group in groups):
        legend += " *: see the verdict on this seed."
    return Table(list(rows[0]), [list(row.values()) for row in rows], "Recipes", [legend])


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
    legend = (
        "clear: holds after allowing for every comparison here. suggestive: the interval is above "
        "0, but that could be luck. open: the interval includes 0. seeds: about how many each row "
        "needs for an 80% chance of an interval above 0, if the lead is as large as it looks."
    )
    return Table(columns, rows, "Pairs", [legend])


def seed_table(groups: Sequence[SeedGroup]) -> Table:
    columns = ["name", "seed", "status", "score", "final", "AUC", "wobble", "steps", "episodes"]
    rows = [
        (
            *(group.name, str(seed.history.seed), seed.history.status),
            *(seed.history.score, seed.final, seed.auc, seed.wobble),
            *(seed.history.steps_used, seed.history.episodes_used),
        )
        for group in groups
        for seed in group.seeds
    ]
    return Table(columns, rows, "Seeds")


def data_table(groups: Sequence[SeedGroup]) -> Table:
    """One value in each cell, so that a spreadsheet can compute with all of them."""
    seeds = list(dict.fromkeys(seed.history.seed for group in groups for seed in group.seeds))
    columns = [
        *("name", "n", "mean", "sd", "ci_low", "ci_high"),
        *("auc", "auc_sd", "auc_ci_low", "auc_ci_high", "wobble", "steps", "episodes"),
        *("cut_short", "env", "budget", "budget_unit", "metric", "final"),
        *(f"seed_{seed}" for seed in seeds),
    ]
    rows = [
        (
            *(group.name, group.n, group.mean, group.sd, *(group.ci or (None, None))),
            *(group.auc.mean, group.auc.sd, *(group.auc.ci or (None, None))),
            *(group.wobble, group.steps, group.episodes, group.cut_short),
            *(group.conditions.env, group.conditions.budget.amount, group.conditions.budget.unit),
            *(group.metric, group.final.mean),
            *map({s.history.seed: getattr(s, group.metric) for s in group.seeds}.get, seeds),
        )
        for group in groups
    ]
    return Table(columns, rows)


def _each_seed(group: SeedGroup) -> str:
    return " ".join(
        format_cell(result) + ("*" if seed_caveat(seed, group.metric) else "")
        for seed, result in zip(group.seeds, group.per_seed, strict=True)
    )
