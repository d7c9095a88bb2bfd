"""Stable-Baselines3's monitor files: which belong to one run, and the order of their episodes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from steadygrad.reports.logs.csv_columns import Columns

_NUMBERED = r"(?:sub)?(?:env|environment|rank|worker|proc|process|cpu|actor|monitor)[ ._-]?\d+"
ENVIRONMENT_FILE = re.compile(
    rf"(?:(?:(.*)[ ._-])?{_NUMBERED}|\d+(?:\.\d+)?)(?:\.csv|\.log)?[._-]?monitor\.csv", re.I
)
# A clock that is put right goes back by less than this share of the time so far.
RESTART = 0.1


def run_path(path: Path) -> Path | None:
    """The path that stands for a whole run, if this file is of one of its parallel environments."""
    if numbered := ENVIRONMENT_FILE.fullmatch(path.name):
        return path.with_name(f"{numbered[1]}.monitor.csv" if numbered[1] else "monitor.csv")
    if path.name == "monitor.csv" and re.fullmatch(_NUMBERED, path.parent.name, re.I):
        return path.parent.with_name("monitor.csv")
    return None


def header_field(columns: Columns, name: str) -> str | None:
    """From the line of JSON above a monitor's header, even after a spreadsheet has quoted it."""
    found = re.search(rf'"{name}"+: *"*([^",;}}]+)', "".join(columns.preamble))
    return found[1] if found and found[1] not in ("None", "null") else None


def episode_order(files: Sequence[Columns]) -> Int[np.ndarray, " rows"]:
    """The indices that put the rows of all the files, joined end to end, in order of time.

    When training resumes and appends to the files, t starts again from 0 under the old t_start.
    So rows go by how often their file has restarted, and only then by the clock.
    """
    restarts, clocks = [], []
    for columns in files:
        start, seconds = _times(columns)
        restarted = np.append(False, seconds[1:] < (1 - RESTART) * seconds[:-1])
        restarted |= np.isin(np.arange(len(seconds)), columns.repeated_headers)
        restarts.append(restarted.cumsum())
        clocks.append(start + seconds)
    return np.lexsort((np.concatenate(clocks), np.concatenate(restarts)))


def _times(columns: Columns) -> tuple[float, Float[np.ndarray, " rows"]]:
    """When the monitor started, and the seconds from then to the end of each episode."""
    try:
        seconds = [float(cell.replace(",", ".")) for cell in columns.cells["time"]]
        return float(header_field(columns, "t_start") or 0), np.array(seconds)
    except (KeyError, ValueError) as error:
        raise columns.error(0, "a monitor file needs numbers under r, l and t.") from error
