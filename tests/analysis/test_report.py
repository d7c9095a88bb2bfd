from pathlib import Path

import pytest

from steadygrad.commands.report import report
from steadygrad.errors import InputError


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, level in {"a_seed0": 1, "a_seed1": 3, "b/seed0": 5, "b/seed1": 7}.items():
        file = Path("logs", f"{name}.csv")
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"episode,return\n1,0\n2,{level}\n")
    return Path("logs")


def test_a_folder_of_logs_can_hold_its_own_report(logs):
    first, again = report(logs, out=logs), report([logs, str(logs / "a_seed0.csv")])
    assert first.to_json()["rows"] == again.to_json()["rows"]
    assert {row.name: row.per_seed for row in again.rows} == {"a": [1, 3], "b": [5, 7]}
    assert again.files[0].resolve().is_relative_to(Path("runs").resolve())


def test_an_input_is_never_overwritten(logs):
    mine = (logs / "a_seed0.csv").rename(logs / "table.csv")
    with pytest.raises(InputError, match="would overwrite"):
        report(mine, out=logs)
    assert mine.read_text().startswith("episode,return")


@pytest.mark.parametrize(
    ("paths", "out", "message"),
    [
        ([], "out", "at least one"),
        (["nowhere"], "out", "does not exist"),
        (["empty"], "out", "no run folders and no CSV"),
        (["logs"], "logs/a_seed0.csv/out", "must be a folder"),
    ],
)
def test_a_bad_request_writes_nothing(logs, paths, out, message):
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        report(*paths, out=out)
    assert not Path(out).exists()
