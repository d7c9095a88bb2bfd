"""Choosing the folder for a command's runs, without ever overwriting others."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from steadygrad.errors import InputError
from steadygrad.runs.baselines import save_baselines
from steadygrad.runs.env_args import decode_args
from steadygrad.runs.folder import HOME, IDENTITY, RunFolder, env_title, find_runs, run_folders
from steadygrad.runs.migrations import same_args
from steadygrad.storage.files import writing
from steadygrad.user_code.credentials import shown_args

Planned = Mapping[Path, dict[str, Any]]  # each run's settings, by its path within the destination
REPORT_FILES = "table.md", "table.csv", "curves.png", "report.html"
PICTURE = "training.png"


def check_destination(out: Path, planned: Planned, may_extend: bool = False) -> None:
    """Refuse a folder that holds other runs than these or further seeds of them, or is in use."""
    by_recipe = {path.parent: settings for path, settings in planned.items()}
    existing = {run.path.relative_to(out): run for run in find_runs(out)}
    for place, run in existing.items():
        expected = planned.get(place)
        if expected is None and place.name and place.parent in by_recipe:
            expected = by_recipe[place.parent] | {"seed": run.settings["seed"]}
        if expected and may_extend and has_smaller_budget(run, expected["budget"]):
            expected = _before_extension(run, expected)
        difference = _difference(run, expected) if expected else "this command lacks it"
        if difference:
            hint = " (--init starts from a trained policy)" if "budget" in difference else ""
            raise InputError(
                f"{out} already holds another run, {run.path}: {difference}. Choose another "
                f"--out{hint}, or replace it with --overwrite. `steadygrad report {out}` shows it."
            )
        if expected and run.status().status == "finished" and (what := changed(run, expected)):
            raise old_result(out, f"{run.path} was trained before {what} last changed.")
    for place in planned:
        if old := existing.get(place):
            with old.locked():
                pass
        elif any((out / place).glob("[!.]*")):
            raise InputError(f"{out / place} holds files that are not a run. Choose another --out.")


def has_smaller_budget(run: RunFolder, budget: Mapping[str, Any]) -> bool:
    own = run.settings["budget"]
    return own["unit"] == budget["unit"] and own["amount"] < budget["amount"]


def _before_extension(run: RunFolder, asked: dict[str, Any]) -> dict[str, Any]:
    if run.status().steps and not any(file.exists() for file in run.checkpoint_files):
        raise InputError(
            f"{run.path} has lost its checkpoint, so it cannot be extended. To start from its "
            "policy, give --init and another --out."
        )
    kept = ["budget", "eval_every"]
    if "compiled" not in (run.settings["backend"], asked["backend"]):
        kept.append("backend")  # a larger budget can make EnvPool the faster
    return asked | {key: run.settings[key] for key in kept}


def check_each_recipe(out: Path, planned: Planned, may_extend: bool = False) -> None:
    """`check_destination` for each recipe's own folder, whatever else lies beside them."""
    for folder in {place.parent for place in planned}:
        own = {Path(p.name): settings for p, settings in planned.items() if p.parent == folder}
        check_destination(out / folder, own, may_extend)


def old_result(out: Path, reason: str = "") -> InputError:
    """The refusal to give a finished result as that of a command which may mean something else."""
    reason = reason or (
        f"{out} holds a finished result of your own code, objects or files, and nothing can show "
        "that they are still the same."
    )
    return InputError(
        f"{reason} See it with `steadygrad report {out}`, replace it with --overwrite, or choose "
        "another --out."
    )


def changed(run: RunFolder, asked: dict[str, Any]) -> str:
    """What is known to differ, since the run began, in the user's code and data, if anything."""
    if run.settings.get("code") != asked["code"]:
        return "your code"
    before, now = run.settings.get("inputs") or {}, asked["inputs"] or {}
    return next((name for name in now if before.get(name, now[name]) != now[name]), "")


def check_unlocked(out: Path) -> None:
    for run in run_folders(out):
        with run.locked():
            pass


def clear(out: Path) -> None:
    """Delete the runs in a folder, and the reports on them. Any other file stays."""
    check_unlocked(out)
    runs = run_folders(out)
    for run in runs:
        run.remove()
    around = {folder for run in runs for folder in (run.path, *run.path.parents)}
    for folder in sorted((f for f in around if f.is_relative_to(out)), reverse=True):
        report = [folder / name for name in REPORT_FILES]
        if all(file.is_file() for file in report):  # a table.csv without the rest is the user's
            with writing(folder):
                for file in report:
                    file.unlink()
        save_baselines(folder, [])
        with writing(folder):
            if is_our_picture(folder / PICTURE):
                (folder / PICTURE).unlink()
        if folder != out:  # which may be the working directory
            with suppress(OSError):
                folder.rmdir()


def is_our_picture(file: Path) -> bool:
    return file.is_file() and b"Software\0steadygrad" in file.read_bytes()[:256]


def _numbered_folders(name: str) -> Iterator[Path]:
    """runs/name, runs/name-2, and so on."""
    return (HOME / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))


def default_destinations(name: str) -> Iterator[Path]:
    """The default folders of this name that exist."""
    return itertools.takewhile(Path.exists, _numbered_folders(name))


def was_interrupted(out: Path, planned: Planned) -> bool:
    """Whether this same command stopped or failed in that folder."""
    runs = {RunFolder(out / place): settings for place, settings in planned.items()}
    with suppress(InputError):
        if all(run.settings_file.exists() and not changed(run, runs[run]) for run in runs):
            check_destination(out, planned)
            return any(run.status().status in ("unfinished", "failed") for run in runs)
    return False


def claim_destination(name: str) -> Path:
    """A new default folder. Making it is what stops two commands from choosing the same."""
    with writing(HOME / name):
        HOME.mkdir(exist_ok=True)
        for out in _numbered_folders(name):
            with suppress(FileExistsError):
                out.mkdir()
                break
    return out


def _difference(run: RunFolder, asked: dict[str, Any]) -> str:
    stored = run.settings
    if stored["env"] == asked["env"] and not same_args(stored, asked["env_args"]):
        before, now = (shown_args(decode_args(s["env_args"])) or "none" for s in (stored, asked))
        return f"its env_args are {before}, not {now}"
    # The host's two back ends can take over each other's checkpoints.
    on_host = "compiled" not in (stored["backend"], asked["backend"])
    finished = run.status().status == "finished"
    keys = [*IDENTITY, "info", "eval_env"]
    keys += ["eval_every", "backend"] if finished else [] if on_host else ["backend"]
    for key in keys:
        if key == "env_args" or stored[key] == asked[key]:
            continue
        if key == "task":
            return "its environment has other spaces or another time limit"
        if key == "recipe":
            return ", ".join(
                f"its {name} is {stored[key].get(name, 'unused')}, not {value}"
                for name, value in (dict.fromkeys(stored[key], "unused") | asked[key]).items()
                if stored[key].get(name, "unused") != value
            )
        return f"its {key} is {_words(stored[key])}, not {_words(asked[key])}"
    return ""


def _words(value: Any) -> str:
    if isinstance(value, dict) and "unit" in value:
        return f"{value['amount']:,} {value['unit']}"
    if isinstance(value, dict):
        return env_title(value["env"], decode_args(value["env_args"]))
    if isinstance(value, list):
        value = ", ".join(value)
    return str(value or "none")
