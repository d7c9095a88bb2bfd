"""Read several log files, leave out those without returns, and say what was taken from which."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from steadygrad.errors import InputError
from steadygrad.reports.logs.csv_columns import Columns, NoReturns, no_return_tag, read_columns
from steadygrad.reports.logs.formats import LIBRARIES, Chosen, called, return_tag
from steadygrad.reports.logs.names import OTHER_TAG, run_and_tag

MOST_FILES_IN_A_NOTE = 3


def read_files(
    paths: Sequence[Path], chosen: Chosen
) -> tuple[dict[Path, list[Columns]], list[str]]:
    """The logs in each file that has any, and notes for the reader of the report."""
    files: dict[Path, list[Columns]] = {}
    left_out: dict[str, NoReturns | None] = {}
    for path in paths:
        try:
            files[path] = read_columns(path, chosen)
        except NoReturns as error:
            left_out[str(path)] = error
    for path, tag in _other_tags(files, chosen):
        del files[path]
        left_out[str(path)] = no_return_tag(path, [tag])
    if not files and (cause := next(iter(left_out.values()), None)):
        raise cause

    for path, logs in files.items():
        left_out |= {f"{log.layout.run} in {path}": None for log in logs if not log.lines}
        logs[:] = [log for log in logs if log.lines]
    logs = [log for own in files.values() for log in own]
    remarks = [(str(log.path), remark) for log in logs for remark in _remarks(log, chosen)]
    remarks += [(name, "Left out, with no returns") for name in left_out]
    for role, name in chosen.items():
        lacking = [log for log in logs if not _has(log, role, name)]
        if name and len(lacking) == len(logs):
            raise InputError(f"No log has the column {name!r} that --column {role} names.")
        if name:
            remark = f"Read by the usual names, with no column {name!r}"
            remarks += [(str(log.path), remark) for log in lacking]
    return files, _notes(remarks)


def _tag(log: Columns) -> str | None:
    """The tag of a TensorBoard download, if the file says which it is."""
    if log.layout.format != "TensorBoard":
        return None
    renamed = log.path.stem if OTHER_TAG.fullmatch(log.path.stem) else None
    return log.layout.names.get("tag") or run_and_tag(log.path)[1] or renamed


def _other_tags(files: dict[Path, list[Columns]], chosen: Chosen) -> list[tuple[Path, str]]:
    """The TensorBoard downloads that are not their run's return, each with its tag."""
    runs: dict[Path, dict[Path, str]] = defaultdict(dict)
    for path, logs in files.items():
        if tag := _tag(logs[0]):
            runs[path.parent / run_and_tag(path)[0]][path] = tag
    others = []
    for run, tags in runs.items():
        wanted = return_tag(tags.values(), chosen, f"Among the TensorBoard downloads of {run},")
        others += [(path, tag) for path, tag in tags.items() if tag != wanted]
    return others


def _has(log: Columns, role: str, name: str) -> bool:
    """Whether the log's column for this role is the one that the user named."""
    names = [log.layout.names.get(role, "")]
    if role == "return":
        names.append(_tag(log) or "")
    return bool(called(name, dict(enumerate(names))))


def _remarks(log: Columns, chosen: Chosen) -> Iterator[str]:
    layout = log.layout
    if "return" not in chosen:
        if layout.format in LIBRARIES:
            yield f"The return is {layout.format}'s {layout.names['return']}"
        if layout.format == "TensorBoard" and not _tag(log):
            yield "No TensorBoard tag is named, so Value is taken to be the return"
    if layout.format == "Weights & Biases" and ": " in (layout.run or ""):
        yield "A group of runs is exported as its mean, which counts as one seed"
    if "log_step" in layout.places and not layout.places.keys() & {"step", "episode"}:
        yield (
            "Weights & Biases' Step counts calls to log. If yours counts environment steps, add "
            "--column step=Step"
        )


def _notes(remarks: list[tuple[str, str]]) -> list[str]:
    """Each remark once, with the files that it is about."""
    about: dict[str, list[str]] = defaultdict(list)
    for name, remark in dict.fromkeys(remarks):
        about[remark].append(name)
    notes = []
    for remark, names in about.items():
        listed = ", ".join(names[:MOST_FILES_IN_A_NOTE])
        if len(names) > MOST_FILES_IN_A_NOTE:
            listed += f" and {len(names) - MOST_FILES_IN_A_NOTE:,} more"
        notes.append(f"{remark}: {listed}.")
    return notes
