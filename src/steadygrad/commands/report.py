"""`steadygrad report`: compare runs that already exist."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import output_folder
from steadygrad.commands.config import configurable
from steadygrad.errors import InputError

if TYPE_CHECKING:
    from steadygrad.analysis.comparison import Comparison


@configurable
def report(
    *paths: str | Path, out: str | Path | None = None, config: str | Path | None = None
) -> "Comparison":
    """Make the table, curves and verdict from run folders or your own CSV logs.

    Args:
        paths: Run folders, CSV files, or folders that hold either at any depth. A CSV file needs
            a return column and a step or episode column, and may have seed and variant columns.
            Stable-Baselines3 monitor files and TensorBoard downloads are read as they are.
        out: The folder for table.md, table.csv, curves.png and report.html. By default, a new
            one under ./runs.
        config: A TOML file with any of these arguments. Those given here win.
    """
    from steadygrad.analysis.comparison import FILE_NAMES, Comparison
    from steadygrad.analysis.user_logs import read_logs
    from steadygrad.runs.destination import claim_destination
    from steadygrad.runs.folder import find_runs

    histories = []
    logs: dict[Path, Path] = {}  # by real path, so that no file is read twice
    for path in _each_once(paths):
        if runs := path.is_dir() and find_runs(path):
            histories += [run.history() for run in runs]
        else:
            logs |= {log.resolve(): log for log in _find_logs(path)}

    folder = output_folder(out)
    for name in FILE_NAMES:
        if folder and (folder / name).resolve() in logs:
            raise InputError(f"The report would overwrite {folder / name}. Choose another --out.")

    logged, notes = read_logs(list(logs.values()), [history.budget for history in histories])
    comparison = Comparison.of(histories + logged, notes)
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
        for file in sorted(path.rglob("*.[cCtT][sS][vV]"))
        # Hidden folders hold editors' copies of the logs beside them.
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not _is_derived(file)
    ]
    if not logs:
        raise InputError(f"{path} holds no run folders and no CSV files.")
    return logs


def _is_derived(file: Path) -> bool:
    """An earlier report's table, or Stable-Baselines3's averages of the monitor beside them."""
    sign = {"table.csv": "report.html", "progress.csv": "*monitor.csv"}.get(file.name)
    return sign is not None and any(file.parent.glob(sign))
