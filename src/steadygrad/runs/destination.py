"""Choosing the folder for a command's runs, without ever overwriting others."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadygrad.errors import InputError
from steadygrad.runs.files import writing
from steadygrad.runs.folder import IDENTITY, RunFolder, find_runs, numbered_folders

Planned = Mapping[Path, dict[str, Any]]  # each run's settings, by its path within the destination


def check_destination(out: Path, planned: Planned) -> None:
    """Refuse a folder that holds other runs than these or further seeds of them, or is in use."""
    arms = {path.parent: settings for path, settings in planned.items()}
    existing = {run.path.relative_to(out): run for run in find_runs(out)}
    for place, run in existing.items():
        expected = planned.get(place)
        if expected is None and place.name and place.parent in arms:
            expected = arms[place.parent] | {"seed": run.settings["seed"]}
        difference = _difference(run.settings, expected) if expected else "this command lacks it"
        if difference:
            raise InputError(
                f"{out} already holds another run, {run.path}: {difference}. Choose another --out"
                f"{' (--init starts from a trained policy)' * ('budget' in difference)}."
            )
    for place in planned:
        if old := existing.get(place):
            if old.status()["status"] == "finished" and code_changed(old, planned[place]):
                raise InputError(
                    f"{old.path} was trained before your code last changed. Choose another --out."
                )
            with old.locked():
                pass
        elif any((out / place).glob("[!.]*")):
            raise InputError(f"{out / place} holds files that are not a run. Choose another --out.")


def check_arms(out: Path, planned: Planned) -> None:
    """`check_destination` for each arm's own folder, whatever else lies beside them."""
    for arm in {place.parent for place in planned}:
        own = {Path(p.name): settings for p, settings in planned.items() if p.parent == arm}
        check_destination(out / arm, own)


def unfinished_destination(name: str, planned: Planned) -> Path | None:
    """The default folder in which this same command was interrupted or failed, if there is one."""
    for out in itertools.takewhile(Path.exists, numbered_folders(name)):
        runs = [RunFolder(out / place) for place in planned]
        try:
            same = all(
                run.settings_file.exists() and not code_changed(run, settings)
                for run, settings in zip(runs, planned.values(), strict=True)
            )
            if same and any(run.status()["status"] in ("unfinished", "failed") for run in runs):
                check_destination(out, planned)
                return out
        except InputError:
            continue
    return None


def code_changed(run: RunFolder, asked: dict[str, Any]) -> bool:
    """Whether the user's environment, estimator or network has been edited since the run began."""
    return run.settings.get("code") != asked["code"]


def claim_destination(name: str) -> Path:
    """A new default folder. Making it is what stops two commands from choosing the same."""
    for out in numbered_folders(name):
        with writing(out):
            out.parent.mkdir(exist_ok=True)
            try:
                out.mkdir()
            except FileExistsError:
                continue
        break
    return out


def _difference(stored: dict[str, Any], asked: dict[str, Any]) -> str:
    for key in IDENTITY:
        if stored[key] == asked[key]:
            continue
        if key == "task":
            return "its environment has other spaces or another time limit"
        if key == "recipe":
            return ", ".join(
                f"its {name} is {stored[key].get(name, 'unused')}, not {value}"
                for name, value in (dict.fromkeys(stored[key], "unused") | asked[key]).items()
                if stored[key].get(name) != value
            )
        return f"its {key} is {_words(stored[key])}, not {_words(asked[key])}"
    return ""


def _words(value: Any) -> str:
    if isinstance(value, dict) and "unit" in value:
        return f"{value['amount']:,} {value['unit']}"
    return str(value or "none")
