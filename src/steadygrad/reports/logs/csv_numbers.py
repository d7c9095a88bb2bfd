"""Numbers as spreadsheets write them: 1234.5, 1,234.5, 1234,5, 1.234,5 or 1 234,5."""

import re
from contextlib import suppress

import numpy as np
from jaxtyping import Float, Int

from steadygrad.reports.logs.csv_columns import Columns

LARGEST_COUNT = 1e15
LARGEST_RETURN = 1e100  # its square must not overflow
SPACES = " \u00a0\u202f'’_"
MISSING = {"na", "n/a", "#n/a", "null", "none", "nan", "-"}


def read_returns(columns: Columns) -> Float[np.ndarray, " rows"]:
    """The return column. A cell that says NA, in any usual spelling, gives NaN."""
    readings = _readings(columns, "return")
    if len(readings) == 2:
        differ = np.flatnonzero(np.nan_to_num(readings[0]) != np.nan_to_num(readings[1])).tolist()
        cells = columns.cells["return"]
        # Only a file with semicolons comes from a place where a lone point may group thousands.
        if doubtful := [row for row in differ if columns.separator == ";" or "," in cells[row]]:
            row = doubtful[0]
            raise columns.error(
                row,
                f"the return {cells[row]!r} could be {readings[0][row]:g} or {readings[1][row]:g}. "
                "Save the file with no thousands separator, or with other than three decimals.",
            )
    values = readings[0]
    return np.where(np.abs(values) > LARGEST_RETURN, np.inf, values)


def read_counts(columns: Columns, role: str) -> Int[np.ndarray, " rows"] | None:
    """A column of whole numbers, or None if the file has no such column."""
    if role not in columns.cells:
        return None
    readings = _readings(columns, role)
    if columns.separator != "," or any("," in cell for cell in columns.cells[role]):
        readings.sort(key=lambda values: -values.sum())  # as a count, 1.000 is a thousand
    valid = [(v >= 0) & (v <= LARGEST_COUNT) & (v == np.round(v)) for v in readings]
    for values, is_count in zip(readings, valid, strict=True):
        if is_count.all():
            return values.astype(np.int64)
    raise _bad_cell(columns, role, int(np.argmin(valid[0])), "a count")


def _bad_cell(columns: Columns, role: str, row: int, expected: str) -> Exception:
    name = role.replace("_", " ")
    return columns.error(row, f"the {name} {columns.cells[role][row]!r} is not {expected}.")


def _readings(columns: Columns, role: str) -> list[Float[np.ndarray, " rows"]]:
    """The column read with a decimal point and with a decimal comma, where every cell allows it."""
    cells = columns.cells[role]
    readings, reached = [], 0
    for decimal, thousands in (".,", ",."):
        if decimal == ".":
            with suppress(ValueError):
                readings.append(np.array(cells, dtype=np.float64))
                if not any("." in cell for cell in cells):
                    break
                continue
        values = _parse(cells, decimal, thousands)
        reached = max(reached, len(values))
        if len(values) == len(cells):
            readings.append(np.array(values))
    if not readings:
        raise _bad_cell(columns, role, reached, "a number written like those above it")
    return readings


def _parse(cells: list[str], decimal: str, thousands: str) -> list[float]:
    """The values up to the first cell that is not a number in this style."""
    grouping = thousands + SPACES
    number = re.compile(
        rf"[-+−]?(inf(inity)?|([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|\d+|(?=[{decimal}]\d))"
        rf"([{decimal}]\d*)?(e[-+]?\d+)?)",
        re.IGNORECASE,
    )
    to_python = str.maketrans(decimal + "−", ".-", grouping)
    values = []
    for cell in cells:
        if number.fullmatch(cell):
            values.append(float(cell.translate(to_python)))
        elif cell.lower() in MISSING:
            values.append(np.nan)
        else:
            break
    return values
