"""`steadygrad report`: compare runs that already exist."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import output_folder
from steadygrad.commands.config import configurable
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.reports.comparison import Comparison


@configurable
def report(
    *paths: str | Path,
    columns: Mapping[str, str] | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> "Comparison":
    """Make the table, curves and verdict from run folders or your own CSV logs.

    Args:
        paths: Run folders, CSV files, or folders that hold either at any depth. A CSV file needs
            a return column and a step or episode column, and may have seed and variant columns.
            The logs of Stable-Baselines3, RLlib, Spinning Up and Tianshou, and downloads from
            TensorBoard and Weights & Biases, are read as they are.
        columns: The name of the column for a role: return, step, episode, length, seed, variant
            or env. An empty name means that no column has the role. It may be spelt `column`.
        out: The folder for table.md, table.csv, curves.png and report.html. By default, a new
            one under ./runs.
        config: A TOML file with any of these arguments. Those given here win.
    """
    from steadygrad.reports.comparison import Comparison
    from steadygrad.reports.logs.formats import chosen_columns
    from steadygrad.reports.logs.histories import read_logs
    from steadygrad.runs.baselines import find_baselines
    from steadygrad.runs.destination import REPORT_FILES, claim_destination
    from steadygrad.runs.folder import find_runs

    chosen = chosen_columns({} if columns is None else columns)
    histories = []
    logs: dict[Path, Path] = {}  # by real path, so that no file is read twice
    for path in _each_once(paths):
        if runs := path.is_dir() and find_runs(path):
            histories += [run.history() for run in runs] + list(find_baselines(path))
        else:
            logs |= {log.resolve(): log for log in _find_logs(path)}

    folder = output_folder(out)
    for name in REPORT_FILES:
        if folder and (folder / name).resolve() in logs:
            raise InputError(f"The report would overwrite {folder / name}. Choose another --out.")

    budgets = [history.budget for history in histories]
    logged, notes = read_logs(list(logs.values()), budgets, chosen)
    comparison = Comparison.from_histories(histories + logged, notes)
    comparison.save(folder or claim_destination("report"))
    return comparison


def _each_once(paths: Sequence[Any]) -> list[Path]:
    nested = (item if isinstance(item, list | tuple) else [item] for item in paths)
    unique = list(dict.fromkeys(Path(path).expanduser() for item in nested for path in item))
    if not unique:
        raise InputError("Name at least one run folder or CSV file to report on.")
    return unique


def _find_logs(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    logs = [
        file
        for file in sorted([*path.rglob("*.[cCtT][sS][vV]"), *path.rglob("progress.txt")])
        # Hidden folders hold editors' copies of the logs beside them.
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not _is_derived(file)
    ]
    if not logs:
        raise InputError(f"{path} holds no run folders and no CSV files.")
    return logs


def _is_derived(file: Path) -> bool:
    """Whether the file only sums up others: an earlier report's table, or a library's averages."""
    if file.match("test_rew*seeds.csv"):  # Tianshou's merge of the seeds in the folders below
        return any(file.parent.glob("*/**/test_rew*.csv"))
    sign = {"table.csv": "report.html", "progress.csv": "*monitor.csv"}.get(file.name)
    return sign is not None and any(file.parent.glob(sign))
