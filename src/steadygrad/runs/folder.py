"""One seed's folder, and finding such folders. docs/run-folder.md gives the format."""

import hashlib
import json
import re
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from jaxtyping import Shaped
from pydantic import BaseModel, ValidationError

from steadygrad.errors import InputError, redacted
from steadygrad.runs.env_args import decode_args
from steadygrad.runs.history import Best, Budget, History, Score, Status
from steadygrad.runs.logs import read_episodes
from steadygrad.runs.migrations import migrate_settings
from steadygrad.storage.files import read_json, write_atomically, write_json, writing
from steadygrad.storage.formats import FORMAT, check_format
from steadygrad.user_code.credentials import shown_args

HOME = Path("runs")
# Two runs that agree on these are the same run.
IDENTITY = ("env", "env_args", "task", "budget", "seed", "recipe", "init")
AMENDABLE = "budget", "eval_every", "backend"
LOGS = "episodes", "metrics", "evaluations", "callback"
LONGEST_NAME = 80

# What a run has if its settings do not say.
UNSET: dict[str, Any] = {"asked": None, "info": [], "eval_every": None, "eval_env": None}

Files = dict[str, bytes]  # by path within the folder


class RunStatus(BaseModel):
    """status.json: how far a run had come when it last saved."""

    status: Status
    steps: int
    episodes: int
    notes: list[str]
    score: Score | None = None
    best: Best | None = None


class _Settings(BaseModel):
    """What every reader of settings.json relies on."""

    label: str
    seed: int
    env: str
    env_id: Any
    env_args: dict[str, Any]
    budget: Budget
    init: str | None
    recipe: dict[str, Any]
    task: dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    path: Path
    # The rows of episodes.csv, by the file's size and time.
    _parsed: dict[Any, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def policy_file(self) -> Path:
        return self.path / "policy.safetensors"

    @property
    def best_policy_file(self) -> Path:
        return self.path / "best.safetensors"

    def log_file(self, name: str) -> Path:
        if name not in LOGS:
            raise InputError(f"A run's logs are {', '.join(LOGS)}, not {name}.")
        return self.path / f"{name}.csv"

    @property
    def episodes_file(self) -> Path:
        return self.log_file("episodes")

    @property
    def status_file(self) -> Path:
        return self.path / "status.json"

    @property
    def checkpoint_files(self) -> tuple[Path, Path]:
        """The latest, and the one before."""
        return self.path / "checkpoint.safetensors", self.path / "checkpoint.previous.safetensors"

    @property
    def _own_files(self) -> list[Path]:
        """All that a run writes. The settings come last, since they are what makes it a run."""
        events = self.path.glob("tensorboard/events.out.tfevents.*")
        logs = *events, *map(self.log_file, LOGS)
        saved = self.status_file, *self.checkpoint_files, self.policy_file, self.best_policy_file
        return [*saved, *logs, self.settings_file]

    def is_run(self) -> bool:
        """Whether steadygrad wrote the files here. Other programs use the same names."""
        with suppress(OSError):
            if re.search(rb'"versions":[^}]*"steadygrad"', self.settings_file.read_bytes()):
                return True
            with self.checkpoint_files[0].open("rb") as file:  # the settings may be damaged
                return b'"steadygrad"' in file.read(64)
        return False

    @cached_property
    def settings(self) -> dict[str, Any]:
        """settings.json, checked and migrated to the present format."""
        with _checking(self.settings_file):
            _Settings.model_validate(self._stored_settings)
            settings = migrate_settings(self._stored_settings)
            decode_args(settings["env_args"])
        return UNSET | settings

    @property
    def fingerprint(self) -> str:
        return fingerprint(self._stored_settings)

    @cached_property
    def _stored_settings(self) -> dict[str, Any]:
        check_format(settings := read_json(self.settings_file), self.settings_file)
        return settings

    def create(self, settings: dict[str, Any]) -> None:
        if self.is_run():
            return
        if any(file.exists() for file in self._own_files):
            raise InputError(f"{self.path} holds files that are not a run. Choose another --out.")
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.settings_file, {"format": FORMAT, **settings})

    def amend(self, settings: dict[str, Any]) -> RunFolder:
        """Take from the settings what may change as a run goes on. Return the folder afresh."""
        stored, changes = self._stored_settings, {k: settings[k] for k in AMENDABLE}
        if changes.items() <= self.settings.items():
            return self
        # The status comes first: a finished run with a larger budget would pass for a result.
        with self.locked():
            unfinished = {"status": "unfinished", "score": None, "best": None}
            self.write_status(self.status().model_copy(update=unfinished))
            write_json(self.settings_file, {"first_budget": stored["budget"]} | stored | changes)
        return RunFolder(self.path)

    def status(self) -> RunStatus:
        if not self.status_file.exists():
            return RunStatus(status="unfinished", steps=0, episodes=0, notes=[])
        stored = read_json(self.status_file)
        with _checking(self.status_file):
            return RunStatus.model_validate(stored)

    def write_status(self, status: RunStatus) -> None:
        notes = list(map(redacted, status.notes))
        write_json(self.status_file, status.model_dump() | {"notes": notes})

    def episodes(self) -> Shaped[np.ndarray, " rows"]:
        """The rows of episodes.csv. A finished run must have all that it counted."""
        stat = self.episodes_file.stat() if self.episodes_file.exists() else None
        if (version := stat and (stat.st_size, stat.st_mtime_ns)) not in self._parsed:
            self._parsed.clear()
            self._parsed[version] = read_episodes(self.episodes_file)
        rows, status = self._parsed[version], self.status()
        if status.status == "finished" and len(rows) != status.episodes:
            raise InputError(
                f"{self.episodes_file} is damaged: it has {len(rows):,} episodes, and the run "
                f"finished with {status.episodes:,}."
            )
        return rows

    def history(self) -> History:
        rows, settings, status = self.episodes(), self.settings, self.status()
        held_out = settings["eval_env"]
        return History(
            settings["label"],
            settings["seed"],
            rows["return"],
            rows["step"],
            rows["episode"],
            Budget(**settings["budget"]),
            steps_used=max([status.steps, *rows["step"][-1:].tolist()]),
            status=status.status,
            env=env_title(settings["env"], decode_args(settings["env_args"])),
            score=status.score.mean if status.score else None,
            info=status.score.info if status.score else {},
            best_score=status.best.score.mean if status.best else None,
            eval_env=held_out and env_title(held_out["env"], decode_args(held_out["env_args"])),
            recipe=settings["asked"],
        )

    def remove(self) -> None:
        """Delete what a run writes, and leave any other file."""
        with self.locked(), writing(self.path):
            for file in self._own_files:
                file.unlink(missing_ok=True)
        for remove in (self.path / ".lock").unlink, (self.path / "tensorboard").rmdir:
            with suppress(OSError):
                remove()

    def contents(self) -> Files:
        files = (file for file in self.path.rglob("[!.]*") if file.is_file())
        return {file.relative_to(self.path).as_posix(): file.read_bytes() for file in files}

    def store(self, files: Files) -> None:
        """Write the files: logs before the checkpoint that counts their rows, and status last."""
        for name in sorted(files, key=lambda n: (n == "status.json", n.startswith("checkpoint"))):
            with writing(self.path):
                (self.path / name).parent.mkdir(exist_ok=True)
            write_atomically(self.path / name, files[name])

    @contextmanager
    def locked(self) -> Generator[None]:
        """Hold the folder's lock. The system drops it when the process ends, however it ends."""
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


@contextmanager
def _checking(path: Path) -> Generator[None]:
    try:
        yield
    except ValidationError as error:
        place, problem = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise InputError(f"{path} is damaged. {': '.join([*map(str, place), problem])}.") from None
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error


def env_title(name: str, args: dict[str, Any]) -> str:
    return f"{name} ({shown_args(args)})" if args else name


def fingerprint(settings: dict[str, Any]) -> str:
    settings = settings | {"budget": settings.get("first_budget", settings["budget"])}
    identity = json.dumps([settings[key] for key in IDENTITY], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def find_runs(path: Path) -> list[RunFolder]:
    """Every run at or below the path, by recipe, with seed-2 before seed-10."""
    return sorted(run_folders(path), key=lambda run: run.settings.get("arm", 0))


def run_folders(path: Path) -> list[RunFolder]:
    """Every run at or below the path, in order of name, even if its files are damaged."""

    def order(file: Path) -> list[str]:
        pieces = re.split(r"(\d+)", str(file))
        return [text.zfill(20) if text.isdigit() else text for text in pieces]

    runs = (RunFolder(file.parent) for file in sorted(path.rglob("settings.json"), key=order))
    return [run for run in runs if run.is_run()]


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
