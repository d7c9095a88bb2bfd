"""The tables of a comparison: by recipe, by pair, by seed, and one for other programs to read."""

from collections.abc import Sequence

from steadygrad.envs.info import SUCCESS
from steadygrad.reports.differences import Difference, Pairs
from steadygrad.reports.seed_groups import SeedGroup, by_conditions, ranked
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Cell, Table, format_cell, format_interval
from steadygrad.reports.verdict import METRICS, seed_caveat

BEHIND = {"clear": "yes", "suggestive": "maybe", "open": "unclear"}
MEANINGS = {
    "score": "the final policy's mean return on fresh episodes",
    "behind": "whether the first row beats it",
    "best": "the score of the best evaluated policy",
    "success": "the share of the score's episodes that succeeded",
    "final": "mean return in the last tenth of training",
    "AUC": "area under the curve, as the mean return over all of training",
    "wobble": "sd of the curve's change from point to point",
}
CSV_COLUMNS = (
    *("name", "n", "mean", "sd", "ci_low", "ci_high"),
    *("auc", "auc_sd", "auc_ci_low", "auc_ci_high", "wobble", "steps", "episodes"),
    *("cut_short", "env", "budget", "budget_unit", "metric", "final"),
)
OWN_COLUMNS = {*MEANINGS, *CSV_COLUMNS, "seed", "status", "eval_env"}


def recipe_table(groups: Sequence[SeedGroup], pairs: Pairs, *, each_seed: bool) -> Table:
    """The groups, best first among those that share their conditions."""
    metric = " or ".join(sorted({group.metric for group in groups}, reverse=True))
    comparable, extras = list(map(ranked, by_conditions(groups).values())), _extra_columns(groups)

    def row(group: SeedGroup, first: SeedGroup) -> dict[str, Cell]:
        return {
            "name": group.label if len(comparable) == 1 else group.name,
            "n": group.n,
            metric: group.mean,
            "sd": group.sd,
            "95% interval": format_interval(group.ci),
            **({"behind": _behind(pairs.between(first, group))} if len(groups) > 2 else {}),
            **dict(zip(extras, _extra_means(group, extras), strict=True)),
            "final": group.final.mean,  # one column with the metric's, if that is "final"
            "AUC": group.auc.mean,
            "wobble": group.wobble,
            "steps": group.steps,
            "episodes": group.episodes,
            **({f"{metric}, each seed": _each_seed(group)} if each_seed else {}),
        }

    rows = [row(group, members[0]) for members in comparable for group in members]
    return Table(list(rows[0]), [list(row.values()) for row in rows])


def legend(tables: Sequence[Table]) -> str:
    """What the columns of these recipe tables mean."""
    shown = {name for table in tables for column in table.columns for name in column.split(" or ")}
    return " ".join(f"{name}: {meaning}." for name, meaning in MEANINGS.items() if name in shown)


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
    meanings = (
        f"clear: holds after allowing for all {len(rows)} comparisons (Holm's method). suggestive: "
        "the interval is above 0, but that could be luck. open: the interval includes 0. seeds: "
        "about how many each row needs for an 80% chance of a clear lead, if it is as large as it "
        "looks."
    )
    return Table(columns, rows, "Pairs", [meanings])


def seed_table(groups: Sequence[SeedGroup]) -> Table:
    extras = _extra_columns(groups)
    rows = [
        (
            *(group.name, str(seed.history.seed), seed.history.status, seed.history.score),
            *(_extra_values(group, key)[index] for key in extras.values()),
            *(seed.final, seed.auc, seed.wobble),
            *(seed.history.steps_used, seed.history.episodes_used),
        )
        for members in by_conditions(groups).values()
        for group in ranked(members)
        for index, seed in enumerate(group.seeds)
    ]
    training = "final", "AUC", "wobble", "steps", "episodes"
    return Table(["name", "seed", "status", "score", *extras, *training], rows, "Seeds")


def data_table(groups: Sequence[SeedGroup]) -> Table:
    """One value in each cell, so that a spreadsheet can compute with all of them."""
    seeds = list(dict.fromkeys(seed.history.seed for group in groups for seed in group.seeds))
    extras, held_out = _extra_columns(groups), any(group.conditions.eval_env for group in groups)
    rows = [
        (
            *(group.name, group.n, group.mean, group.sd, *(group.ci or (None, None))),
            *(group.auc.mean, group.auc.sd, *(group.auc.ci or (None, None))),
            *(group.wobble, group.steps, group.episodes, group.cut_short),
            *(group.conditions.env, group.conditions.budget.amount, group.conditions.budget.unit),
            *(group.metric, group.final.mean),
            *([group.conditions.eval_env] if held_out else []),
            *_extra_means(group, extras),
            *map({s.history.seed: getattr(s, group.metric) for s in group.seeds}.get, seeds),
        )
        for group in groups
    ]
    optional = ["eval_env", *extras] if held_out else extras
    return Table([*CSV_COLUMNS, *optional, *(f"seed_{seed}" for seed in seeds)], rows)


def _extra_columns(groups: Sequence[SeedGroup]) -> dict[str, str | None]:
    """The optional columns that some group fills, each with its key in `info`; None for best."""
    keys = list(dict.fromkeys(key for group in groups for key in group.info))
    columns: dict[str, str | None] = {}
    if any(score is not None for group in groups for score in group.best_scores):
        columns["best"] = None
    if SUCCESS.column in keys:
        columns["success"] = SUCCESS.column
    return columns | {
        f"info:{k}" if k in OWN_COLUMNS else k: k for k in keys if k != SUCCESS.column
    }


def _extra_values(group: SeedGroup, key: str | None) -> Sequence[float | None]:
    return group.best_scores if key is None else group.info.get(key, [None] * group.n)


def _extra_means(group: SeedGroup, columns: dict[str, str | None]) -> list[float | None]:
    return [Summary.from_values(_extra_values(group, key)).mean for key in columns.values()]


def _behind(pair: Difference | None) -> str | None:
    if pair is None:
        return None
    return BEHIND[pair.finding] if pair.gap.difference else "tied"


def _each_seed(group: SeedGroup) -> str:
    return " ".join(
        format_cell(result) + ("*" if seed_caveat(seed, group.metric) else "")
        for seed, result in zip(group.seeds, group.per_seed, strict=True)
    )
