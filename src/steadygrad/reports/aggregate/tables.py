"""The verdict and tables of recipes over several environments."""

from steadygrad.reports.aggregate import Aggregate
from steadygrad.reports.tables import Cell, Table, format_cell, format_interval
from steadygrad.reports.verdict import listed, standing, verb


def aggregate_verdict(aggregate: Aggregate) -> str:
    best, rivals = aggregate.best, aggregate.against_best()
    among = "" if best is aggregate.ranked[0] else " of any recipe"
    has = "shares" if sum(row.iqm.value == best.iqm.value for row in aggregate.rows) > 1 else "has"
    text = (
        f"Over {len(aggregate.scales)} environments, {best.name} {has} the highest interquartile "
        f"mean{among}, {format_cell(best.iqm.value)}."
    )
    verbs = {
        name: verb(pair.finding, pair.leader == best.name) for name, (_, pair) in rivals.items()
    }
    settled = all(pair.finding == "clear" for _, pair in rivals.values())
    advice = "" if settled else " More seeds may settle what is open."
    return f"{text} Run against run, it {standing(verbs, 'rows')}.{advice}"


def normalisation(aggregate: Aggregate) -> str:
    floored = [scale.env for scale in aggregate.scales if not scale.from_random]
    zero = "the lowest score of any seed"
    if len(floored) < len(aggregate.scales):
        zero = "random play" + (f" (on {listed(floored)}, {zero})" if floored else "")
    return f"On each environment, 0 is {zero} and 1 is the highest score of any seed."


def aggregate_table(aggregate: Aggregate) -> Table:
    rivals = aggregate.against_best()
    rows: list[list[Cell]] = []
    for row in aggregate.ranked:
        chance, ci = rivals[row.name][0] if row.name in rivals else (None, None)
        iqm = _share(row.iqm.value), _range(row.iqm.ci)
        means = (_share(float(seeds.mean())) for seeds in row.scores)
        rows.append([row.name, *iqm, chance, _range(ci), *means])
    notes = [
        f"{normalisation(aggregate)} Each one's column is its mean on that scale. IQM: the mean of "
        f"the middle half of all runs. P(improvement): the chance that a run of "
        f"{aggregate.best.name} scores above one of this row. Intervals are from a stratified "
        "bootstrap, which is too narrow with few seeds."
    ]
    if aggregate.left_out:
        notes.append(f"Left out, for lack of a result everywhere: {listed(aggregate.left_out)}.")
    envs = [scale.env for scale in aggregate.scales]
    columns = ["name", "IQM", "95% interval", "P(improvement)", "95% interval", *envs]
    return Table(columns, rows, "Normalised scores", notes, lead=aggregate_verdict(aggregate))


def detail_tables(aggregate: Aggregate) -> list[Table]:
    pairs: list[list[Cell]] = [
        [
            p.leader,
            p.trailer,
            p.probability.value,
            _range(p.probability.ci),
            p.adjusted_p,
            p.finding,
        ]
        for p in aggregate.improvements
    ]
    columns = "leader", "trailer", "P(improvement)", "95% interval", "Holm p", "finding"
    test = "p is from a stratified Mann-Whitney test, corrected for the pairs in this table."
    scales = [(scale.env, scale.zero, scale.one) for scale in aggregate.scales]
    return [
        Table(columns, pairs, "Pairs over all environments", [test]),
        Table(("environment", "score at 0", "score at 1"), scales, "Normalisation"),
    ]


def _share(value: float | None) -> float | None:
    """Rounded, so that a normalised 0 does not print as 1e-17."""
    return value and round(value, 3)


def _range(ci: tuple[float, float] | None) -> str | None:
    return format_interval(ci and (round(ci[0], 3), round(ci[1], 3)))
