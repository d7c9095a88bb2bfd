"""Find the table in a CSV file, however it was saved, and pick out the columns of a log."""

import csv
import io
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from steadygrad.errors import InputError

MAX_BYTES = 100_000_000
MAX_LINES = 2_000_000
MAX_LINES_ABOVE_HEADER = 100
MAX_HEADER_CHARACTERS = 100_000
# The space comes last, because it would also split a title such as "Episode return".
SEPARATORS = ",;\t| "

# The names of each column, in lower case without punctuation. The first that a file has wins.
NAMES = {
    "return": "return returns episodereturn episodicreturn epreturn totalreturn episodereward "
    "episoderewards epreward totalreward r reward rewards score chartsepisodicreturn meanreturn "
    "avgreturn averagereturn meanreward avgreward averagereward eprewmean rollouteprewmean value",
    "step": "globalstep totalsteps totaltimesteps timetotaltimesteps envsteps envstep step "
    "timestep timesteps steps frames frame",
    "episode": "episode episodes ep episodenumber episodenum episodeindex",
    "length": "length episodelength eplength eplen l",
    "seed": "seed randomseed run runid trial",
    "variant": "variant label recipe arm algorithm algo method agent experiment condition name",
    "env": "env envid environment task",
    "time": "t",
}
TEXT_ROLES = ("seed", "variant", "env")
TOTALS = {"total", "totals", "subtotal", "grand total"}


@dataclass(frozen=True)
class Columns:
    """The cells of each recognised column, for the rows that have a return."""

    path: Path
    separator: str
    preamble: list[str]  # the lines above the header
    cells: dict[str, list[str]]
    lines: "array[int]"

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")


def read_columns(path: Path) -> Columns:
    text = io.TextIOWrapper(io.BytesIO(_read_bytes(path)), encoding="utf-8-sig", newline="")
    try:
        top = list(islice(text, MAX_LINES_ABOVE_HEADER + 1))
        above, separator, header = _find_header(path, top)
        text.seek(0)
        rows = _rows(path, islice(text, above + 1, None), separator, first_line=above + 2)
        columns = Columns(path, separator, top[:above], {}, array("q"))
        _fill(columns, header, rows)
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if not columns.lines:
        raise InputError(f"{path} has no returns below its header on line {above + 1}.")
    return columns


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


def _find_header(path: Path, top: list[str]) -> tuple[int, str, list[str]]:
    """How many lines lie above the header, its separator and its cells."""
    for separator in SEPARATORS:
        for above, line in enumerate(top):
            # NumPy's savetxt writes its header as a comment.
            line = line.removeprefix("#")[:MAX_HEADER_CHARACTERS]
            for _, header in _rows(path, [line], separator, above + 1, strict=False):
                roles = _roles(header)
                if "return" in roles and roles.keys() & {"step", "episode", "length"}:
                    if repeated := [header[at[0]] for at in roles.values() if len(at) > 1]:
                        raise InputError(
                            f"{path}, line {above + 1}: more than one column is called "
                            f"{repeated[0]!r}. Rename all but one."
                        )
                    return above, separator, header
    first = next((line.strip() for line in top if line.strip()), None)
    raise InputError(
        f"{path} has no header with a return column and a step or episode column, such as "
        "'variant,seed,step,return'. " + (f"It begins {first[:80]!r}." if first else "It is empty.")
    )


def _roles(header: list[str]) -> dict[str, list[int]]:
    """Where each recognised column is. A unit in brackets is no part of a name."""
    names = [re.sub(r"[(\[][^(\[]*$|[\W_]", "", cell.lower()) for cell in header]
    best = {
        role: next((name for name in known.split() if name in names), None)
        for role, known in NAMES.items()
    }
    return {
        role: [index for index, name in enumerate(names) if name == wanted]
        for role, wanted in best.items()
        if wanted
    }


def _fill(columns: Columns, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> None:
    places = {role: at[0] for role, at in _roles(header).items()}
    columns.cells.update({role: [] for role in places})
    targets = [
        (columns.cells[role].append, at, _first_spelling() if role in TEXT_ROLES else str.strip)
        for role, at in places.items()
    ]
    width, needed, returns = len(header), max(places.values()) + 1, places["return"]
    # A row with no return can be passed over, unless the rows themselves count the episodes.
    may_be_sparse = "step" in places or "episode" in places
    for line, row in rows:
        is_comment = row[0].startswith("# ") or (row[0].startswith("#") and len(row) != width)
        if is_comment or row[0].lower() in TOTALS:
            continue
        if len(row) < needed or (len(row) > width and "".join(row[width:]).strip()):
            raise InputError(
                f"{columns.path}, line {line}: the header has {width} cells and this line has "
                f"{len(row)}. Is it cut off, or a note, or does an unquoted value hold a separator?"
            )
        # Logs that were joined, or appended to, repeat their header.
        if row[returns] == header[returns] or (may_be_sparse and not row[returns].strip()):
            continue
        columns.lines.append(line)
        for append, at, tidy in targets:
            append(tidy(row[at]))


def _first_spelling() -> Callable[[str], str]:
    """Maps PPO, ppo and 'ppo.' to whichever came first, so that one run is not split in two."""
    spellings: dict[str, str] = {}

    @cache
    def spell(cell: str) -> str:
        name = " ".join(unicodedata.normalize("NFKC", cell).replace("\0", "").split())
        return spellings.setdefault(name.casefold().rstrip("."), name)

    return spell
