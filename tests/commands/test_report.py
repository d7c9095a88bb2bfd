from pathlib import Path

import pytest
from support import command_json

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


def test_columns_are_named_in_python_in_a_config_and_on_the_command_line(logs):
    Path("own.csv").write_text("tick,run,return,gain\n1,a,0,0\n2,b,0,5\n")
    chosen = {"return": "gain", "step": "tick", "seed": ""}
    Path("one.toml").write_text('column = {return = "gain", step = "tick", seed = ""}')
    Path("two.toml").write_text('[columns]\nreturn = "return"\nstep = "tick"\nseed = ""')
    for options in (
        {"column": chosen},
        {"config": "one.toml"},
        {"config": "two.toml", "columns": {"return": "gain"}},
    ):
        assert report("own.csv", **options).rows[0].per_seed == [5]
    options = [f"--column={role}={name}" for role, name in chosen.items()]
    (row,) = command_json("report", "own.csv", *options)["rows"]
    assert (row["per_seed"], row["steps"], row["episodes"]) == ([5], 2, None)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"retrun": "x"}, "Did you mean return"),
        ({"return": "gain"}, "No log has the column 'gain'"),
        ({"return": 3}, "needs the name"),
        ({"return": "x", "step": "x"}, "two roles"),
        ("return=x", "must map roles"),
    ],
)
def test_bad_columns_are_refused(logs, columns, message):
    with pytest.raises(InputError, match=message):
        report(logs, columns=columns)


def test_a_folder_gives_each_librarys_seeds_once(tmp_path):
    files = {
        "vpg/vpg_s1/progress.txt": "AverageEpRet\tTotalEnvInteracts\n4\t100\n",
        "ppo/seed_0/test_rew.csv": "env_step,rew,time\n100,3,1\n",
        "ppo/test_rew_1seeds.csv": "env_step,rew,rew:shaded\n100,3,0\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    rows = report(tmp_path, out=tmp_path / "out").rows
    assert {row.name: row.per_seed for row in rows} == {"ppo": [3], "vpg": [4]}
