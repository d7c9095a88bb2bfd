"""An old result is never given as a new one, and an interrupted run still continues."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optax
import pytest
from support import QUICK, files_of

import steadygrad as sg
from steadygrad.recipes import defaults

SOURCE = """
import gymnasium as gym
import numpy as np

class Wage(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    made = 0

    def __init__(self, bonus=0, file=None):
        self.bonus, Wage.made = bonus, Wage.made + 1

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), PAY, True, False, {}
"""


def cell(pay="1.0"):
    """A class as a notebook defines it, with no file."""
    names = {"__name__": "__main__"}
    exec(compile(SOURCE.replace("PAY", pay), "<cell>", "exec"), names)
    return names["Wage"]


def with_helper(number):
    Path("wage_helper.py").write_text(f"def rare(): return {number}\n" + " " * number)
    sys.modules.pop("wage_helper", None)
    Path("wage.py").write_text("import wage_helper" + SOURCE.replace("PAY", "1 or wage_helper"))
    sys.modules.pop("wage", None)
    return {"env": "wage.py:Wage"}


def with_file(number):
    Path("data.txt").write_text(str(number))
    return {"env": cell(), "env_args": {"file": Path("data.txt")}}


def with_unnamed_file(number):
    Path("data1.txt").write_text(str(number))
    return {"env": cell("float(np.loadtxt(f'data{1}.txt'))")}


# Most of these change nothing that a short trial of the environment could show.
CHANGES = {
    "cell": lambda n: {"env": cell(f"1.0 if action < 5 else {n}")},
    "helper": with_helper,
    "closure": lambda n: {"env": (lambda wage: lambda: wage(bonus=n))(cell())},
    "partial": lambda n: {"env": partial(cell(), bonus=n)},
    "object": lambda n: {"env": cell(), "env_args": {"bonus": SimpleNamespace(a=np.ones(n))}},
    "file": with_file,
    "unnamed file": with_unnamed_file,
    "optimizer": lambda n: {
        "env": "CartPole-v1",
        "recipe": sg.Recipe.parse(QUICK).replace(optimizer=optax.sgd(n / 1000)),
    },
}


def train(**options):
    return sg.train(**{"recipe": QUICK, "steps": 64, "out": "out", "workers": 0} | options)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_a_finished_seed_is_kept_only_while_nothing_is_seen_to_change(change):
    first = train(**CHANGES[change](1))
    before = files_of(first, ["*.*"])
    with pytest.raises(sg.InputError, match=r"last changed.*steadygrad report out.*--overwrite"):
        train(**CHANGES[change](2), seeds=2)
    assert files_of(first, ["*.*"]) == before
    assert "1 of 2 runs" in str(train(**CHANGES[change](1), seeds=2))


def test_a_result_that_is_wholly_old_needs_proof_and_overwrite_replaces_only_runs():
    train(env=cell(), seeds=2)
    Path("out/seed-1/mine.txt").write_text("notes")
    with pytest.raises(sg.InputError, match=r"nothing can show.*report out.*--overwrite"):
        train(env=cell())
    with pytest.raises(sg.InputError, match="no setting"):
        train(env=cell("7.0"), recipe="ppo:nope=1", overwrite=True)
    assert len(list(Path("out").rglob("policy.safetensors"))) == 2
    run = train(env=cell("7.0"), steps=96, overwrite=True)
    assert (run.score, run.final_return, run.steps) == (7, 7, 96)
    assert [path.name for path in Path("out/seed-1").iterdir()] == ["mine.txt"]


def test_an_interrupted_comparison_of_the_users_own_continues():
    def compare(**options):
        return sg.compare(wage, QUICK, f"{QUICK},lr=0", steps=64, seeds=2, out="out", **options)

    wage = cell()
    stopped = compare(callback=lambda update: sg.STOP if update["seed"] else None)
    assert [run.status for run in stopped.runs] == ["finished"] * 2 + ["unfinished"] * 2
    assert [row.per_seed for row in compare().rows] == [[1, 1]] * 2


def test_another_back_end_is_another_run():
    train(env="CartPole-v1")
    with pytest.raises(sg.InputError, match="backend is compiled, not gymnasium"):
        train(env="CartPole-v1", backend="gymnasium")


def test_a_run_continues_under_the_defaults_that_it_began_with(monkeypatch):
    options = {"env": "CartPole-v1", "steps": 40_000}
    unbroken = files_of(train(**options, out="unbroken"))
    train(**options, callback=lambda update: sg.STOP)
    monkeypatch.setitem(defaults.COMMON, "gamma", 0.5)
    assert files_of(train(**options)) == unbroken
    assert files_of(train(**options, out="new")) != unbroken


def test_a_finished_search_of_the_users_own_is_refused_but_can_grow_or_be_replaced():
    pytest.importorskip("optuna")
    options = {"steps": 32, "trials": 1, "seeds": 1, "fresh_seeds": 2, "out": "out", "workers": 0}
    sg.tune(cell(), QUICK, **options)
    with pytest.raises(sg.InputError, match="nothing can show"):
        sg.tune(cell(), QUICK, **options)
    assert len(sg.tune(cell(), QUICK, **options | {"trials": 2}).trials) == 2
    assert sg.tune(cell("7.0"), QUICK, **options, overwrite=True).confirmation.rows[0].mean == 7
    assert len(list(Path("out/trials").iterdir())) == 1


def zero_a_block(file):
    content = file.read_bytes()
    file.write_bytes(content[:-120] + bytes(40) + content[-80:])


def drop_half(file):
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[: len(lines) // 2]))


def edit_json(**changes):
    return lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "damage", "command"),
    [
        ("episodes.csv", drop_half, sg.report),
        ("episodes.csv", drop_half, lambda out: train(env="CartPole-v1", steps=640)),
        ("episodes.csv", zero_a_block, sg.report),
        ("episodes.csv", Path.unlink, sg.report),
        ("policy.safetensors", zero_a_block, sg.load),
        ("status.json", lambda file: file.write_text("[]"), sg.report),
        ("status.json", edit_json(status="done"), sg.report),
        ("status.json", edit_json(score={"mean": "high"}), sg.report),
        ("settings.json", drop_half, sg.report),
        ("settings.json", edit_json(budget=5), sg.report),
        ("settings.json", edit_json(env_args={"a": {"$": "code"}}), sg.eval),
    ],
)
def test_a_damaged_file_is_refused_by_name(name, damage, command):
    damage(train(env="CartPole-v1", steps=640).dir / name)
    with pytest.raises(sg.InputError, match=f"out/seed-0/{name}"):
        command("out")
    assert train(env="CartPole-v1", overwrite=True).status == "finished"


def test_overwrite_leaves_other_programs_files_of_the_same_names():
    others = {
        ".vscode/settings.json": '{"cSpell.words": ["steadygrad"]}',
        "theirs/settings.json": "{}",
        "theirs/checkpoint.safetensors": "weights",
        "seed-0/tensorboard/notes.txt": "notes",
        "table.csv": "a,b",
        "seed-1/metrics.csv": "a,b",
    }
    sg.compare("CartPole-v1", QUICK, f"{QUICK},lr=0", steps=32, seeds=1, out="out/earlier")
    shutil.copytree(next(Path("out").rglob("seed-0")), "out/seed-0")
    for name, text in others.items():
        Path("out", name).parent.mkdir(exist_ok=True)
        Path("out", name).write_text(text)
    train(env="CartPole-v1", overwrite=True)
    with pytest.raises(sg.InputError, match="seed-1 holds files that are not a run"):
        train(env="CartPole-v1", seed=1, overwrite=True)
    assert not Path("out/earlier").exists()
    assert {name: Path("out", name).read_text() for name in others} == others


def test_an_optimizer_that_text_names_continues_in_its_default_folder():
    Path("named.py").write_text("import optax\nsgd = optax.sgd(0.001)")
    options = {"env": "CartPole-v1", "recipe": f"{QUICK},optimizer=named.py:sgd", "steps": 40_000}
    stopped = train(**options, out=None, callback=lambda update: sg.STOP)
    continued = train(**options, out=None)
    assert (stopped.status, continued.status) == ("unfinished", "finished")
    assert continued.dir == stopped.dir
