"""Histories from a user's own CSV logs, and from those that other libraries write."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from steadygrad.reports.logs import monitors
from steadygrad.reports.logs.csv_columns import Columns, NoReturns
from steadygrad.reports.logs.csv_numbers import read_counts, read_returns
from steadygrad.reports.logs.files import read_files
from steadygrad.reports.logs.formats import TEXT_ROLES, Chosen
from steadygrad.reports.logs.names import name_files, name_runs
from steadygrad.runs.history import Budget, History, Status, Unit

MAX_RUNS_IN_A_FILE = 2000

Counts = dict[Unit, Int[np.ndarray, " rows"]]
Variant = tuple[str, str | None, Unit]  # a label, an environment and the unit of its budget


@dataclass(frozen=True)
class _Run:
    """One seed's rows, in order. A log states no budget, and may count in only one unit."""

    label: str
    seed: int | str
    env: str | None
    returns: Float[np.ndarray, " rows"]
    counts: Counts

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.returns[-1])


def read_logs(
    paths: Sequence[Path], budgets: Iterable[Budget] = (), chosen: Chosen | None = None
) -> tuple[list[History], list[str]]:
    """The histories in several files, and notes on how they were read.

    Logs that end within a tenth of one of `budgets`, or of each other, share that budget.
    """
    files, notes = read_files(paths, chosen or {})
    if not files:
        return [], notes
    sources: dict[tuple[Path, bool], list[Columns]] = defaultdict(list)
    for path, logs in files.items():
        whole_run = monitors.run_path(path) if logs[0].layout.format == "monitor" else None
        sources[whole_run or path, whole_run is not None] += logs

    runs: list[_Run] = []
    names = name_files([path for path, _ in sources])
    for (path, parallel), logs, (label, seed) in zip(sources, sources.values(), names, strict=True):
        if parallel and len(logs) > 1:
            runs.append(_merge_monitors(logs, label, seed or 0))
            notes.append(
                f"The {len(logs)} numbered monitor files in {path.parent} are read as one "
                "run's parallel environments. If they are seeds, name them seed0.monitor.csv and "
                "so on."
            )
        elif logs[0].layout.run is not None:
            runs += _runs_in_columns(logs, label)
        else:
            # Files that name their variant but not their seed are told apart by their own names.
            by_name = "variant" in logs[0].cells and len(sources) > 1
            runs += _split_runs(logs[0], label, (label if by_name else 0) if seed is None else seed)
    if not runs:
        raise NoReturns(f"No episode ended in {', '.join(map(str, files))}.")
    return _with_budgets(runs, list(budgets)), notes


def _runs_in_columns(logs: Sequence[Columns], file_label: str) -> Iterator[_Run]:
    """The runs of a file that has a column for each."""
    titles = [log.layout.run or "" for log in logs]
    if logs[0].layout.format == "Tianshou":  # the seeds of one variant, each named by its file
        seeds = [seed for _, seed in name_runs([t.rpartition("/")[0] for t in titles], "")]
        if None in seeds or len(set(seeds)) < len(seeds):
            seeds = list(range(len(logs)))
        names = [(file_label, seed) for seed in seeds]
    else:
        names = name_runs(titles, file_label)
    for log, (label, seed) in zip(logs, names, strict=True):
        yield from _split_runs(log, label, seed or 0)


def _split_runs(columns: Columns, label: str, seed: int | str) -> Iterator[_Run]:
    returns = read_returns(columns)
    roles = ["step", "episode", "length", "log_step"]
    if all(columns.cells.get("episode_count", [""])):  # rows of evaluations may leave it empty
        roles.append("episode_count")
    counts = {role: found for role in roles if (found := read_counts(columns, role)) is not None}
    groups: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    names = [columns.cells.get(role) or repeat(None, len(returns)) for role in TEXT_ROLES]
    for row, key in enumerate(zip(*names, strict=True)):
        groups[key].append(row)
        if len(groups) > MAX_RUNS_IN_A_FILE:
            raise columns.error(row, f"over {MAX_RUNS_IN_A_FILE:,} pairs of variant and seed.")

    for key, rows in groups.items():
        if "" in key:
            raise columns.error(rows[0], f"the {TEXT_ROLES[key.index('')]} is empty.")
        own_seed, variant, env = key
        order, ordered_counts = _in_order(columns, np.array(rows), counts)
        keep = np.ones(len(order), bool)
        if "episode_count" in counts:
            # The mean return of no episodes is written as NaN, and is no sign of divergence.
            ended = np.diff(counts["episode_count"][order], prepend=0) != 0
            keep = ended | ~np.isnan(returns[order])
        if keep.any():
            yield _Run(
                variant or label,
                seed if own_seed is None else _seed(own_seed),
                env or monitors.header_field(columns, "env_id"),
                returns[order][keep],
                {unit: count[keep] for unit, count in ordered_counts.items()},
            )


def _in_order(
    columns: Columns,
    rows: Int[np.ndarray, " rows"],
    counts: dict[str, Int[np.ndarray, " all_rows"]],
) -> tuple[Int[np.ndarray, " rows"], Counts]:
    """One seed's rows, earliest first, and the running counts at each."""
    step, length = counts.get("step"), counts.get("length")
    if "episode" in counts:
        rows = _sorted_by(columns, rows, "episode", counts["episode"])
        episodes = counts["episode"][rows] + (counts["episode"][rows[0]] == 0)
    elif step is not None:
        rows = _sorted_by(columns, rows, "step", step)
        if "episode_count" in counts:
            return rows, {"steps": step[rows], "episodes": counts["episode_count"][rows]}
        # A row may be a mean, or a sample. It is an episode if the lengths add up to the steps.
        if length is None or (length[rows].cumsum() != step[rows]).any():
            return rows, {"steps": step[rows]}
        episodes = np.arange(1, len(rows) + 1)
    elif "log_step" in counts:
        rows = _sorted_by(columns, rows, "step", counts["log_step"])
        return rows, {"logged steps": counts["log_step"][rows]}
    else:
        episodes = np.arange(1, len(rows) + 1)

    if step is not None:
        rises = np.diff(step[rows])
        if (rises >= 0).all() and rises.sum() >= len(rises):
            return rows, {"steps": step[rows], "episodes": episodes}
        # Every episode takes a step or more, so this column holds lengths, not a running total.
        length = step if length is None else length
    if length is not None and episodes[-1] == len(rows):
        return rows, {"steps": length[rows].cumsum(), "episodes": episodes}
    return rows, {"episodes": episodes}


def _sorted_by(
    columns: Columns, rows: Int[np.ndarray, " rows"], role: str, key: Int[np.ndarray, " all_rows"]
) -> Int[np.ndarray, " rows"]:
    ordered = rows[np.argsort(key[rows], kind="stable")]
    repeats = np.flatnonzero(np.diff(key[ordered]) == 0)
    # Parallel environments can end episodes on the same step, one row after the other.
    changes = np.diff(key[rows])
    in_sequence = role == "step" and ((changes >= 0).all() or (changes <= 0).all())
    if repeats.size and not in_sequence:
        first, again = ordered[repeats[0]], ordered[repeats[0] + 1]
        raise columns.error(
            again,
            f"{role} {key[again]} is also on line {columns.lines[first]}. Give each episode one "
            "row, and tell runs apart with a seed or variant column.",
        )
    return ordered


def _seed(text: str) -> int | str:
    whole = re.fullmatch(r"(\d{1,30})([.,]0*)?", text)
    return int(whole[1]) if whole else text


def _merge_monitors(files: Sequence[Columns], label: str, seed: int) -> _Run:
    """One run from the episodes of its parallel environments."""
    order = monitors.episode_order(files)
    returns = np.concatenate([read_returns(columns) for columns in files])
    lengths = [found for columns in files if (found := read_counts(columns, "length")) is not None]
    counts: Counts = {"episodes": np.arange(1, len(order) + 1)}
    if len(lengths) == len(files):
        counts["steps"] = np.concatenate(lengths)[order].cumsum()
    envs = sorted({monitors.header_field(columns, "env_id") or "" for columns in files} - {""})
    return _Run(label, seed, " + ".join(envs) or None, returns[order], counts)


def _with_budgets(runs: Sequence[_Run], known: list[Budget]) -> list[History]:
    """Give each variant the budget of its longest seed, or a known one close to that.

    A log that diverged says only that its budget was no smaller. So a variant whose longest seeds
    all diverged takes the smallest budget of the others that holds it.
    """
    unit = _budget_unit([run for run in runs if not run.diverged] or runs, known)
    keys = [(r.label, r.env, unit if unit in r.counts else next(iter(r.counts))) for r in runs]
    ends: dict[Variant, int] = defaultdict(lambda: 1)
    for run, key in zip(runs, keys, strict=True):
        ends[key] = max(ends[key], int(run.counts[key[2]][-1]))
    completed = {
        key
        for run, key in zip(runs, keys, strict=True)
        if not run.diverged and _reaches(run, Budget(ends[key], key[2]))
    }

    budgets: dict[Variant, Budget] = {}
    for key in sorted(ends, key=lambda key: (key not in completed, -ends[key])):
        end, (_, env, own_unit) = ends[key], key
        fitting = [b for b in known if b.unit == own_unit and end * 10 < b.amount * 11]
        if key in completed:
            fitting = [b for b in fitting if end * 10 > b.amount * 9]
        else:
            same_env = {budget for other, budget in budgets.items() if other[1] == env}
            fitting.sort(key=lambda b: (b not in same_env, b.amount < end, b.amount))
        budgets[key] = fitting[0] if fitting else Budget(end, own_unit)
        known.append(budgets[key])
    return [_history(run, budgets[key]) for run, key in zip(runs, keys, strict=True)]


def _budget_unit(runs: Sequence[_Run], known: Sequence[Budget]) -> Unit:
    """Steps, unless the seeds were evidently stopped after a set number of episodes."""
    if len({budget.unit for budget in known}) == 1:
        return known[0].unit
    if not all("episodes" in run.counts for run in runs):
        return "steps"
    if not all("steps" in run.counts for run in runs):
        return "episodes"
    # A seed that stopped early must not decide this, so count how many agree on an end.
    steps, episodes = ({int(run.counts[u][-1]) for run in runs} for u in ("steps", "episodes"))
    agree_on_episodes = len(episodes) < len(steps) and len(episodes) <= (len(runs) + 1) // 2
    return "episodes" if agree_on_episodes else "steps"


def _reaches(run: _Run, budget: Budget) -> bool:
    """Whether the log goes on into the last tenth of the budget."""
    return bool(run.counts[budget.unit][-1] * 10 > budget.amount * 9)


def _history(run: _Run, budget: Budget) -> History:
    steps = run.counts.get("steps")
    status: Status = "finished" if _reaches(run, budget) else "unfinished"
    return History(
        label=run.label,
        seed=run.seed,
        returns=run.returns,
        steps=run.counts.get("logged steps", steps),
        episodes=run.counts.get("episodes"),
        budget=budget,
        steps_used=None if steps is None else int(steps[-1]),
        status="diverged" if run.diverged else status,
        env=run.env,
    )
