"""The logs of runs as pandas data frames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from steadygrad.errors import InputError, import_extra
from steadygrad.runs.folder import RunFolder

if TYPE_CHECKING:
    from pandas import DataFrame


def log_frame(runs: Sequence[RunFolder], log: str) -> DataFrame:
    """The rows of every run, each with its `recipe` and `seed`."""
    pandas = import_extra("pandas", "pandas", "A data frame")
    frames = [
        pandas.read_csv(file).assign(recipe=run.settings["label"], seed=run.settings["seed"])
        for run in runs
        if (file := run.log_file(log)).exists() and file.stat().st_size
    ]
    if not frames:
        hint = " Train with eval_every." if log == "evaluations" else ""
        raise InputError(f"Nothing was logged in {log}.csv.{hint}")
    return pandas.concat(frames, ignore_index=True)
