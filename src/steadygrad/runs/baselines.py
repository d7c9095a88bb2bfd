"""baselines.json: the scores of random play and of the user's rules, beside a comparison's runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from steadygrad.errors import InputError
from steadygrad.runs.folder import find_runs
from steadygrad.runs.history import History, Score
from steadygrad.storage.files import read_json, write_json, writing

NAME, MARK = "baselines.json", "steadygrad_baselines"


@dataclass(frozen=True)
class Baseline:
    """A policy that does not learn, on one seed's episodes."""

    label: str
    seed: int
    score: Score

    def history(self, beside: History) -> History:
        """As a row of the table that has that run in it."""
        nothing = np.zeros(0, int)
        return History(
            *(self.label, self.seed, np.zeros(0), nothing, nothing, beside.budget, 0),
            env=beside.env,
            score=self.score.mean,
            info=self.score.info,
            eval_env=beside.eval_env,
            learns=False,
        )


_LIST = TypeAdapter(list[Baseline])


def save_baselines(out: Path, baselines: Sequence[Baseline]) -> None:
    """Replace those of an earlier command."""
    if baselines:
        write_json(out / NAME, {MARK: _LIST.dump_python(list(baselines))})
    elif _is_ours(out / NAME):
        with writing(out):
            (out / NAME).unlink()


def check_room_for_baselines(out: Path) -> None:
    if (out / NAME).exists() and not _is_ours(out / NAME):
        raise InputError(f"{out / NAME} was not written by steadygrad. Choose another --out.")


def find_baselines(path: Path) -> Iterator[History]:
    for file in sorted(filter(_is_ours, path.rglob(NAME))):
        try:
            baselines = _LIST.validate_python(read_json(file)[MARK])
        except ValidationError as error:
            raise InputError(f"{file} is damaged: {error.errors()[0]['msg']}.") from None
        for run in find_runs(file.parent)[:1]:
            beside = run.history()
            yield from (baseline.history(beside) for baseline in baselines)


def _is_ours(file: Path) -> bool:
    return file.is_file() and MARK.encode() in file.read_bytes()[:64]
