"""One seed's folder, and finding such folders. docs/run-folder.md gives the format."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from steadygrad.errors import InputError
from steadygrad.runs.files import read_json, write_atomically, write_json, writing
from steadygrad.runs.history import Budget, History
from steadygrad.runs.logs import read_episodes

FORMAT = 1
HOME = Path("runs")
# Two runs that agree on these are the same run.
IDENTITY = ("env", "env_args", "task", "budget", "seed", "recipe", "init")
LONGEST_NAME = 80

Files = dict[str, bytes]  # by path within the folder


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def policy_file(self) -> Path:
        return self.path / "policy.safetensors"

    @property
    def episodes_file(self) -> Path:
        return self.path / "episodes.csv"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.csv"

    @cached_property
    def settings(self) -> dict[str, Any]:
        settings = read_json(self.settings_file)
        check_format(settings, self.settings_file)
        if missing := {*IDENTITY, "label", "env_id"} - settings.keys():
            raise InputError(f"{self.settings_file} lacks {', '.join(sorted(missing))}.")
        return settings

    def create(self, settings: dict[str, Any]) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        if not self.settings_file.exists():
            write_json(self.settings_file, {"format": FORMAT, **settings})

    def status(self) -> dict[str, Any]:
        """How far the run had come when it last saved."""
        file = self.path / "status.json"
        start = {"status": "unfinished", "steps": 0, "episodes": 0, "notes": []}
        return start | (read_json(file) if file.exists() else {})

    def write_status(self, **status: Any) -> None:
        write_json(self.path / "status.json", status)

    def history(self) -> History:
        steps, episodes, returns = read_episodes(self.episodes_file)
        settings, status = self.settings, self.status()
        args = ", ".join(f"{key}={value}" for key, value in settings["env_args"].items())
        return History(
            settings["label"],
            settings["seed"],
            returns,
            steps,
            episodes,
            Budget(**settings["budget"]),
            steps_used=max([status["steps"], *steps[-1:].tolist()]),
            status=status["status"],
            env=f"{settings['env']} ({args})" if args else settings["env"],
        )

    def contents(self) -> Files:
        files = (file for file in self.path.rglob("[!.]*") if file.is_file())
        return {file.relative_to(self.path).as_posix(): file.read_bytes() for file in files}

    def store(self, files: Files) -> None:
        """Logs go before the checkpoint that counts their rows, and the status goes last."""
        for name in sorted(files, key=lambda n: (n == "status.json", n.startswith("checkpoint"))):
            with writing(self.path):
                (self.path / name).parent.mkdir(exist_ok=True)
            write_atomically(self.path / name, files[name])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however it ends."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        with writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{self.path} is being trained by another process.") from None
        try:
            yield
        finally:
            lock.release()


def check_format(data: Any, path: Path) -> None:
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise InputError(f"{path} was not written by steadygrad.")
    if data["format"] > FORMAT:
        raise InputError(f"{path} has format {data['format']}. Upgrade steadygrad to open it.")


def fingerprint(settings: dict[str, Any]) -> str:
    identity = json.dumps([settings[key] for key in IDENTITY], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def find_runs(path: Path) -> list[RunFolder]:
    """Every run at or below the path, with seed-2 before seed-10."""

    def order(file: Path) -> list[str]:
        return [
            text.zfill(20) if text.isdigit() else text for text in re.split(r"(\d+)", str(file))
        ]

    runs = (RunFolder(file.parent) for file in sorted(path.rglob("settings.json"), key=order))
    # Other programs have files of this name too.
    found = [run for run in runs if b'"steadygrad"' in run.settings_file.read_bytes()]
    return sorted(found, key=lambda run: run.settings.get("arm", 0))


def find_run(path: str | Path) -> RunFolder:
    """The run in one seed's folder, or in a folder that holds exactly one."""
    path = Path(path).expanduser()
    if not path.is_dir():
        raise InputError(f"There is no folder {path}.")
    runs = find_runs(path)
    if not runs:
        raise InputError(f"{path} holds no run.")
    if len(runs) > 1:
        raise InputError(f"{path} holds {len(runs)} runs. Name one, such as {runs[0].path}.")
    return runs[0]


def folder_name(label: str) -> str:
    """A name that is safe on any file system, and in a shell without quotes."""
    name = re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-.") or "run"
    if len(name) > LONGEST_NAME:
        return f"{name[: LONGEST_NAME - 9]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name


def numbered_folders(name: str) -> Iterator[Path]:
    """runs/name, runs/name-2, and so on."""
    yield HOME / name
    yield from (HOME / f"{name}-{number}" for number in itertools.count(2))
