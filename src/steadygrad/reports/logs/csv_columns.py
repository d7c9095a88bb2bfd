"""Find the table in a CSV file, however it was saved, and pick out the columns of a log."""

import csv
import io
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path

from steadygrad.errors import InputError
from steadygrad.reports.logs.formats import TEXT_ROLES, Chosen, Layout, layouts, return_tag

MAX_BYTES = 100_000_000
MAX_LINES = 2_000_000
MAX_LINES_ABOVE_HEADER = 100
MAX_HEADER_CHARACTERS = 100_000
# The space comes last, because it would also split a title such as "Episode return".
SEPARATORS = ",;\t| "
TOTALS = {"total", "totals", "subtotal", "grand total"}


class NoReturns(InputError):
    """The file is valid, but holds no returns. Among other logs it can be left out."""


@dataclass(frozen=True)
class Columns:
    """The cells of each recognised column, for the rows that have a return."""

    path: Path
    separator: str
    preamble: list[str]  # the lines above the header
    layout: Layout
    cells: dict[str, list[str]] = field(default_factory=dict)
    lines: "array[int]" = field(default_factory=lambda: array("q"))
    repeated_headers: list[int] = field(default_factory=list)  # the rows that follow one

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")


def read_columns(path: Path, chosen: Chosen) -> list[Columns]:
    """The file's log or, if it has a column for each run, each run's. Some may have no rows."""
    text = io.TextIOWrapper(io.BytesIO(_read_bytes(path)), encoding="utf-8-sig", newline="")
    try:
        top = list(islice(text, MAX_LINES_ABOVE_HEADER + 1))
        lines, separator, header, found = _find_header(path, top, chosen)
        text.seek(0)
        rows = _rows(path, islice(text, lines, None), separator, first_line=lines + 1)
        logs = [Columns(path, separator, top[: max(lines - 1, 0)], layout) for layout in found]
        _fill(logs, header, rows)
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if not any(log.lines for log in logs):
        raise NoReturns(f"{path} has no returns below its header on line {lines}.")
    return [_with_return_tag(log, chosen) if "tag" in log.cells else log for log in logs]


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_big = path.stat().st_size > MAX_BYTES
            data = b"" if too_big else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if too_big or len(data) > MAX_BYTES or max(map(data.count, (b"\n", b"\r"))) > MAX_LINES:
        raise InputError(
            f"{path} is over the limit for one log, {MAX_BYTES // 10**6} MB or {MAX_LINES:,} "
            "lines. Split it into a file for each seed."
        )
    return data


def _rows(
    path: Path, lines: Iterable[str], separator: str, first_line: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of the line on which it starts."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Is a quote left open?") from error


def _find_header(
    path: Path, top: list[str], chosen: Chosen
) -> tuple[int, str, list[str], list[Layout]]:
    """The header's line, its separator, its cells, and the logs that it describes."""
    written = [line.strip() for line in top if line.strip()]
    is_monitor = path.name.lower().endswith("monitor.csv") or '"t_start"' in "".join(top)
    if is_monitor and written and re.match(r"[-+.\de]+,\d+,[.\de-]+(,|$)", written[0]):
        # With override_existing=False, a monitor writes no header even to a new file.
        header = ["r", "l", "t"] + [""] * written[0].count(",")
        return 0, ",", header, layouts(header, chosen, is_monitor, f"In {path},")
    for separator in SEPARATORS:
        for number, line in enumerate(top, start=1):
            # NumPy's savetxt writes its header as a comment.
            line = line.removeprefix("#")[:MAX_HEADER_CHARACTERS]
            for _, header in _rows(path, [line], separator, number, strict=False):
                if found := layouts(header, chosen, is_monitor, f"{path}, line {number}:"):
                    return number, separator, header, found
    if all(line.startswith("#{") for line in written):
        raise NoReturns(f"{path} is empty.")
    asked = ", ".join(f"{role}={name}" for role, name in chosen.items())
    advice = f"Check --column {asked}" if chosen else "Name yours with --column return=NAME"
    raise InputError(
        f"{path} has no header with a return column and a step or episode column, such as "
        f"'variant,seed,step,return'. It begins {written[0][:200]!r}. {advice}, and "
        "step=NAME or episode=NAME if need be."
    )


def _fill(logs: list[Columns], header: list[str], rows: Iterable[tuple[int, list[str]]]) -> None:
    appenders = [_row_appender(log, header) for log in logs]
    width, needed = len(header), max(max(log.layout.places.values()) for log in logs) + 1
    for line, row in rows:
        is_comment = row[0].startswith(("# ", "#{")) or (row[0][:1] == "#" and len(row) != width)
        if is_comment or row[0].lower() in TOTALS:
            continue
        if len(row) < needed or (len(row) > width and "".join(row[width:]).strip()):
            raise InputError(
                f"{logs[0].path}, line {line}: the header has {width} cells and this line has "
                f"{len(row)}. Is it cut off, or a note, or does an unquoted value hold a separator?"
            )
        for append in appenders:
            append(line, row)


def _row_appender(log: Columns, header: list[str]) -> Callable[[int, list[str]], None]:
    places, returns = log.layout.places, log.layout.places["return"]
    log.cells.update({role: [] for role in places})
    targets = [
        (log.cells[role].append, at, _first_spelling() if role in TEXT_ROLES else str.strip)
        for role, at in places.items()
    ]
    # A row with no return can be passed over, unless the rows themselves count the episodes.
    may_be_sparse = bool(places.keys() & {"step", "episode", "log_step"})

    def append_row(line: int, row: list[str]) -> None:
        if row[returns] == header[returns]:  # logs that were joined repeat their header
            log.repeated_headers.append(len(log.lines))
        elif row[returns].strip() or not may_be_sparse:
            log.lines.append(line)
            for append, at, tidy in targets:
                append(tidy(row[at]))

    return append_row


def _with_return_tag(log: Columns, chosen: Chosen) -> Columns:
    """Of a table with a row for each tag and step, the rows of the return."""
    tag = return_tag(log.cells["tag"], chosen, f"In {log.path},")
    if tag is None:
        raise no_return_tag(log.path, log.cells["tag"])
    rows = [row for row, own in enumerate(log.cells["tag"]) if own == tag]
    return replace(
        log,
        layout=log.layout._replace(names=log.layout.names | {"tag": tag}),
        cells={role: [cells[row] for row in rows] for role, cells in log.cells.items()},
        lines=array("q", (log.lines[row] for row in rows)),
    )


def no_return_tag(path: Path, tags: Iterable[str]) -> NoReturns:
    listed = ", ".join(map(repr, islice(dict.fromkeys(tags), 20)))
    return NoReturns(
        f"{path} holds TensorBoard's {listed}, and not the return. To read a tag as the return, "
        "use --column return=TAG."
    )


def _first_spelling() -> Callable[[str], str]:
    """Maps PPO, ppo and 'ppo.' to whichever came first, so that one run is not split in two."""
    spellings: dict[str, str] = {}

    @cache
    def spell(cell: str) -> str:
        name = " ".join(unicodedata.normalize("NFKC", cell).replace("\0", "").split())
        return spellings.setdefault(name.casefold().rstrip("."), name)

    return spell
