"""Histories from a user's own CSV logs, Stable-Baselines3 monitors and TensorBoard downloads."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from steadygrad.analysis.csv_columns import TEXT_ROLES, Columns, read_columns
from steadygrad.analysis.csv_numbers import read_counts, read_returns
from steadygrad.analysis.log_names import name_files
from steadygrad.runs.history import Budget, History, Unit

MAX_RUNS_IN_A_FILE = 2000


@dataclass(frozen=True)
class _Run:
    """One seed's rows, in order. A log states no budget, and may count in only one unit."""

    label: str
    seed: int | str
    env: str | None
    returns: Float[np.ndarray, " rows"]
    counts: dict[Unit, Int[np.ndarray, " rows"]]


def read_logs(
    paths: Sequence[Path], budgets: Iterable[Budget] = ()
) -> tuple[list[History], list[str]]:
    """The histories in several files, and notes on how they were read.

    Logs that end within a tenth of one of `budgets`, or of each other, share that budget.
    """
    if not paths:
        return [], []
    sources = defaultdict(list)
    for path in paths:
        # Stable-Baselines3 writes 0.monitor.csv, 1.monitor.csv... for the copies in one run.
        is_copy = re.fullmatch(r"\d+\.monitor\.csv", path.name)
        sources[path.with_name("monitor.csv") if is_copy else path, bool(is_copy)].append(path)

    runs, notes = [], []
    names = name_files([path for path, _ in sources])
    for files, (label, seed) in zip(sources.values(), names, strict=True):
        if len(files) > 1:
            runs.append(_merge_monitors(files, label, seed or 0))
            notes.append(
                f"The {len(files)} numbered monitor files in {files[0].parent} are read as one "
                "run's parallel environments. If they are seeds, name them seed0.monitor.csv and "
                "so on."
            )
            continue
        columns = read_columns(files[0])
        # Files that name their variant but not their seed are told apart by their own names.
        by_name = "variant" in columns.cells and len(sources) > 1
        runs += _split_runs(columns, label, (label if by_name else 0) if seed is None else seed)
    return _with_budgets(runs, list(budgets)), notes


def _split_runs(columns: Columns, label: str, seed: int | str) -> Iterator[_Run]:
    returns = read_returns(columns)
    counts = {role: read_counts(columns, role) for role in ("step", "episode", "length")}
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
        order, ordered_counts = _in_order(columns, np.array(rows), **counts)
        yield _Run(
            variant or label,
            seed if own_seed is None else _seed(own_seed),
            env or _monitor_field(columns, "env_id"),
            returns[order],
            ordered_counts,
        )


def _in_order(
    columns: Columns,
    rows: Int[np.ndarray, " rows"],
    step: Int[np.ndarray, " all_rows"] | None,
    episode: Int[np.ndarray, " all_rows"] | None,
    length: Int[np.ndarray, " all_rows"] | None,
) -> tuple[Int[np.ndarray, " rows"], dict[Unit, Int[np.ndarray, " rows"]]]:
    """One seed's rows, earliest first, and the running counts at each."""
    if episode is not None:
        rows = _sorted_by(columns, rows, "episode", episode)
        episodes = episode[rows] + (episode[rows[0]] == 0)
    elif step is not None:
        rows = _sorted_by(columns, rows, "step", step)
        return rows, {"steps": step[rows]}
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


def _monitor_field(columns: Columns, name: str) -> str | None:
    """From the line of JSON above a monitor's header, even after a spreadsheet has quoted it."""
    found = re.search(rf'"{name}"+: *"*([^",;}}]+)', "".join(columns.preamble))
    return found[1] if found and found[1] not in ("None", "null") else None


def _merge_monitors(files: Sequence[Path], label: str, seed: int) -> _Run:
    """The episodes of parallel environments, in the order of the clock."""
    returns, lengths, times = [], [], []
    for file in files:
        columns = read_columns(file)
        length = read_counts(columns, "length")
        try:
            seconds = [float(cell.replace(",", ".")) for cell in columns.cells["time"]]
            times.append(np.add(seconds, float(_monitor_field(columns, "t_start") or 0)))
            lengths.append(np.asarray(length, dtype=np.int64))
        except (KeyError, TypeError, ValueError) as error:
            raise columns.error(0, "a monitor file needs numbers under r, l and t.") from error
        returns.append(read_returns(columns))
    order = np.argsort(np.concatenate(times), kind="stable")
    steps, episodes = np.concatenate(lengths)[order].cumsum(), np.arange(1, len(order) + 1)
    env = _monitor_field(columns, "env_id")
    return _Run(
        label, seed, env, np.concatenate(returns)[order], {"steps": steps, "episodes": episodes}
    )


def _with_budgets(runs: Sequence[_Run], known: list[Budget]) -> list[History]:
    """Give each variant the budget of its longest seed, or a known one close to that."""
    unit = _budget_unit(runs, known)
    ends = []
    for run in runs:
        own = unit if unit in run.counts else next(iter(run.counts))
        ends.append(((run.label, run.env, own), max(1, int(run.counts[own][-1]))))

    budgets: dict[tuple[str, str | None, Unit], Budget] = {}
    for arm, end in sorted(ends, key=lambda pair: -pair[1]):
        if arm not in budgets:
            near = (b for b in known if b.unit == arm[2] and abs(b.amount - end) * 10 < b.amount)
            budgets[arm] = next(near, Budget(end, arm[2]))
            known.append(budgets[arm])
    return [_history(run, budgets[arm]) for run, (arm, _) in zip(runs, ends, strict=True)]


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


def _history(run: _Run, budget: Budget) -> History:
    steps = run.counts.get("steps")
    history = History(
        label=run.label,
        seed=run.seed,
        returns=run.returns,
        steps=steps,
        episodes=run.counts.get("episodes", np.arange(1, len(run.returns) + 1)),
        budget=budget,
        steps_used=None if steps is None else int(steps[-1]),
        env=run.env,
    )
    stopped_early = run.counts[budget.unit][-1] * 10 <= budget.amount * 9
    return replace(history, status="unfinished") if stopped_early else history
