import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, QUICK, TESTS, command, command_json, files_of

import steadygrad as sg
from steadygrad.cli.main import run
from steadygrad.cli.signatures import read_env_args


def test_from_training_to_a_report():
    trained = command_json("train", "CartPole-v1", QUICK, "--steps", "2e3", "--out", "one")
    (only,) = trained["runs"]
    assert {"seed": 0, "dir": "one/seed-0", "steps": 2016}.items() <= only.items()
    assert trained["seconds"]["total"] > trained["seconds"]["train"] > 0

    scored = command_json("eval", "one", "--greedy", "--episodes", "3")
    assert scored["greedy"] and scored["mean"] == pytest.approx(sum(scored["returns"]) / 3)

    (row,) = command_json("report", "one")["rows"]
    assert (row["name"], row["ci"], row["per_seed"]) == (QUICK, None, [only["score"]])
    assert row["final"]["per_seed"] == [only["final_return"]]


def test_compare_is_quiet_when_piped_and_report_repeats_it():
    labels = [f"{QUICK},lr=0", f"{QUICK},label=<b>[red]=1+1"]
    done = command(
        "compare", "CartPole-v1", *labels, "--seeds", 3, "--steps", "20_000", "--out", "c"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout and "\n<b>[red]=1+1 " in done.stdout
    table = Path("c/table.csv").read_text()
    assert [row.name for row in sg.report("c", out="again").rows] == [labels[0], "<b>[red]=1+1"]
    assert Path("again/table.csv").read_text() == table


def test_a_terminal_gets_a_live_display():
    ours, theirs = pty.openpty()
    arguments = [*COMMAND, "train", "CartPole-v1", QUICK, "--steps", "2000", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # which is how a terminal says that it has closed
            while True:
                shown += os.read(ours, 4096)
        assert json.load(child.stdout)["runs"]
    assert b"compiling" in shown and b"100%" in shown


def test_two_devices_and_two_threads_train_alike():
    recipe = "ppo:envs=4,horizon=128,hidden=8,epochs=4"
    (paired,) = command_json("train", "CartPole-v1", recipe, "--steps", 2048)["runs"]
    threaded, seen = sg.train("CartPole-v1", recipe, steps=2048).policy, [0.1, 0, 0.1, 0]
    assert sg.load(paired["dir"]).value(seen) == pytest.approx(threaded.value(seen), rel=1e-3)
    expected = threaded.probabilities(seen)
    assert sg.load(paired["dir"]).probabilities(seen) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_two_devices_that_halve_each_minibatch_train_like_one():
    env, seen = f"{TESTS}/learning_envs.py:picture", np.full((12, 12, 3), 99, np.uint8)
    recipe = "ppo:envs=3,horizon=7,minibatches=2,epochs=2,hidden=8,optimizer=sgd,lr=0.1"
    (halved,) = command_json("train", env, recipe, "--steps", 42)["runs"]
    whole = sg.train(env, recipe, steps=42).policy
    assert sg.load(halved["dir"]).value(seen) == pytest.approx(whole.value(seen), rel=1e-4)
    expected = whole.probabilities(seen)
    assert sg.load(halved["dir"]).probabilities(seen) == pytest.approx(expected, abs=1e-5)


def test_json_is_alone_on_standard_output_though_the_environment_prints():
    result = command_json("train", f"{TESTS}/toy_envs.py:Witness", QUICK, "--steps", 32)
    assert result["runs"][0]["final_return"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "needs ENV"),
        ("trian CartPole-v1", "trian"),
        ("train CartPol-v1", "Did you mean CartPole-v1"),
        ("train CartPole-v1 ppoo", "Did you mean ppo"),
        ("train CartPole-v1 trpo:clip=0.1", "clip has no effect"),
        ("train CartPole-v1 --step 5", "--step"),
        ("train CartPole-v1 --steps 1.5", "steps must be a whole number"),
        ("train CartPole-v1 --steps many", "steps must be a whole number"),
        ("train CartPole-v1 --steps 5 --episodes 5", "not both"),
        ("train CartPole-v1 --seeds 0", "seeds must be"),
        ("train CartPole-v1 --seeds 1.5", "seeds must be"),
        ("train CartPole-v1 --seeds 1000000000", "the limit is 10,000"),
        ("train CartPole-v1 --backend fast", "fast"),
        ("train CartPole-v1 --env-arg wind", "KEY=VALUE"),
        ("train CartPole-v1 --env-arg wind=1", "wind"),
        ("train CartPole-v1 --init nowhere", "no folder nowhere"),
        ("train CartPole-v1 --config nowhere.toml", "nowhere.toml"),
        ("compare CartPole-v1 ppo", "at least two"),
        ("compare CartPole-v1 ppo ppo", "twice"),
        ("compare CartPole-v1 ppo qprop", "discrete"),
        ("eval .", "holds no run"),
        ("recipes dqn", "no recipe 'dqn'"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(arguments, message, capfd):
    assert run(arguments.split()) == 2
    printed, error = capfd.readouterr()
    assert printed == "" and message in error and error.count("\n") == 1
    assert not list(Path().iterdir())


def test_help_and_import_load_no_jax():
    script = (
        "import steadygrad.cli.main as m, sys; m.run(['--help']); sys.exit('jax' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and all(name in done.stdout for name in sg.COMMANDS)


def test_environment_arguments_are_literals_or_text():
    items = ["a=false", "b=1e-3", "c=4x4", "d=[1, 2]", "e=x=y", "f='7'"]
    assert read_env_args(items) == {
        "a": False,
        "b": 1e-3,
        "c": "4x4",
        "d": [1, 2],
        "e": "x=y",
        "f": "7",
    }


CONFIG = """\ufeff# saved on Windows
Env = "CartPole-v1"
episodes = 5
log-every = 1

[env_args]
max_episode_steps = 9

[recipe]
name = "a2c"
envs = 4
horizon = 8
hidden = [8]
""".replace("\n", "\r\n")


def test_a_config_file_is_the_same_as_arguments_and_they_win():
    Path("run.toml").write_bytes(CONFIG.encode())
    assert run(["train", "--config", "run.toml", "--steps", "320", "--out", "file"]) == 0
    typed = sg.train("CartPole-v1", QUICK, steps=320, env_args={"max_episode_steps": 9})
    assert files_of("file") == files_of(typed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step = 5", "Did you mean steps"),
        ("lr = 0.1", r"under \[recipe\]"),
        ("env = CartPole-v1", "line 1"),
        ('tensorboard = "false"', "true or false"),
        ("env = 5", "text in quotes"),
        ('env = ["CartPole-v1", "Acrobot-v1"]', "a table each"),
        ('each = ["CartPole-v1"]', "give each environment a table"),
        ("[each.CartPole-v1]\nstep = 5", "Did you mean steps"),
        ('env = "Acrobot-v1"\n[each.CartPole-v1]', "by itself"),
        ('[each.CartPole-v1]\nout = "here"', "by itself"),
        ("[each.CartPole-v1]\n[each.Acrobat-v1]", "Acrobot"),
    ],
)
def test_a_bad_config_file_is_explained(text, message):
    Path("run.toml").write_text(text)
    with pytest.raises(sg.InputError, match=message):
        sg.train(config="run.toml")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_config_file_for_several_environments():
    each = "[each.CartPole-v1]\nepisodes = 9\n[each.Acrobot-v1]\n"
    Path("both.toml").write_text(f'recipe = "{QUICK}"\nsteps = 320\n{each}')
    alone = sg.train("Acrobot-v1", config="both.toml")
    assert (alone.out, alone.steps) == (Path("runs/both/Acrobot-v1"), 320)

    both = sg.train(config="both.toml")
    assert "already finished" in both.to_json()["each"]["Acrobot-v1"]["notes"][0]
    assert {row[0] for row in both.table().rows} == {"CartPole-v1", "Acrobot-v1"}
    assert files_of(both.each["CartPole-v1"]) == files_of(
        sg.train("CartPole-v1", QUICK, episodes=9)
    )
    assert "on CartPole-v1" in str(both) and "on Acrobot-v1" in str(both)
    with pytest.raises(sg.InputError, match="not for Pendulum-v1"):
        sg.train("Pendulum-v1", config="both.toml")
