"""Whatever stops a run, nothing is lost, and the same command finishes it."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import learning_envs as envs
import numpy as np
import pytest
from support import COMMAND, QUICK, command, files_of, read_log

import steadygrad as sg
from steadygrad.runs.folder import RunFolder

STEPS = 100_000


def train(out=None, **options):
    return sg.train("CartPole-v1", QUICK, **{"steps": STEPS, "out": out} | options)


def stop_after(steps):
    return lambda update: sg.STOP if update["step"] > steps else None


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return files_of(train(tmp_path_factory.mktemp("unbroken")))


def test_a_stopped_run_continues_to_the_same_bits(unbroken):
    seen = []
    stopped = train(callback=lambda update: seen.append(update) or stop_after(20_000)(update))
    assert stopped.status == "unfinished" and 20_000 < stopped.steps < STEPS
    assert [update["update"] for update in seen] == list(range(1, stopped.steps // 32 + 1))

    continued = train()
    assert continued.dir == stopped.dir and "Continued from step" in str(continued)
    assert files_of(continued) == unbroken
    assert train().dir != continued.dir
    assert "not trained again" in str(train(continued.out))


def test_a_host_run_restarts_its_episodes_and_says_so():
    options = {"steps": 640, "backend": "gymnasium"}
    train("out", callback=stop_after(300), **options)
    run = train("out", **options)
    metrics, episodes = read_log(run, "metrics"), read_log(run, "episodes")
    assert "have restarted" in str(run)
    assert metrics["update"].tolist() == list(range(1, 21)) and (np.diff(metrics["lr"]) < 0).all()
    assert episodes["episode"].tolist() == list(range(1, run.episodes + 1))


def test_ctrl_c_does_not_wait_for_a_host_batch():
    steps = []

    class Interrupted(envs.Endless):
        def step(self, action):
            if Path("out").exists():  # and so no longer a trial of the environment
                steps.append(action)
            if len(steps) == 70:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(1)
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        sg.train(Interrupted, QUICK, workers=0, out="out")
    assert len(steps) == 72 and RunFolder(Path("out/seed-0")).status().steps == 64


@pytest.mark.slow
def test_a_step_that_hangs_in_a_worker_times_out():
    class Hangs(envs.Endless):
        def step(self, action):
            time.sleep(60)

    with pytest.raises(sg.RunError, match="2 s"):
        sg.train(Hangs, QUICK, workers=1, step_timeout=2)


def test_an_error_in_the_callback_saves_first(unbroken):
    with pytest.raises(ZeroDivisionError):
        train("out", callback=lambda update: 1 / 0)
    assert sg.load("out").probabilities([0, 0, 0, 0]).shape == (2,)
    with pytest.raises(sg.InputError, match=r"steadygrad\.STOP"):
        train("out", callback=lambda update: True)
    assert files_of(train("out")) == unbroken


@pytest.mark.parametrize("failing_call", range(2, 14, 2))
def test_a_full_disk_loses_nothing(unbroken, monkeypatch, failing_call):
    train("out", callback=stop_after(0))
    calls, real = iter(range(10**6)), os.fsync

    def fsync(file):
        if next(calls) >= failing_call:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(sg.RunError, match=r"Cannot write out/seed-0/\w+\.\w+: No space left"):
            train("out", checkpoint_every=0)
    assert sg.load("out").act([0, 0, 0, 0]) in (0, 1)
    assert files_of(train("out")) == unbroken


@pytest.mark.parametrize("damage", ["cut off", "another run", "not written by"])
def test_a_bad_checkpoint_is_named_and_the_previous_one_opens(unbroken, damage):
    run = train("out", callback=stop_after(40_000), checkpoint_every=0)
    checkpoint = run.dir / "checkpoint.safetensors"
    if damage == "cut off":
        checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    elif damage == "another run":
        shutil.copy(train(seed=1, steps=1).dir / checkpoint.name, checkpoint)
    else:
        checkpoint.write_bytes((2).to_bytes(8, "little") + b"{}")
    with pytest.raises(
        sg.InputError, match=f"{checkpoint} .*{damage}.* continue from checkpoint.prev"
    ):
        train("out")
    checkpoint.unlink()
    assert files_of(train("out")) == unbroken


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 16}, "budget is 32 steps, not 16 steps"),
        ({"env_args": {"sutton_barto_reward": True}}, "env_args"),
        ({"recipe": f"{QUICK},gamma=0.5"}, "gamma is 0.99, not 0.5"),
    ],
)
def test_a_folder_with_other_settings_is_refused(change, message):
    same = {"env": "CartPole-v1", "recipe": QUICK, "steps": 32, "out": "out"}
    before = files_of(sg.train(**same), ["*.*"])
    with pytest.raises(sg.InputError, match=message):
        sg.train(**same | change)
    assert files_of("out", ["*.*"]) == before
    assert len(sg.train(**same, seeds=2).runs) == 2


@pytest.mark.slow
def test_edited_code_is_never_mistaken_for_the_run_before():
    Path("edited.py").write_text("from learning_envs import Steps")

    def train_own(**options):
        return sg.train("edited.py:Steps", QUICK, steps=40_000, **options)

    stopped, _ = train_own(callback=stop_after(0)), train_own(out="finished")
    Path("edited.py").write_text("from learning_envs import Steps  # and a new reward")
    assert train_own().dir != stopped.dir
    assert "Continued" in str(train_own(out=stopped.out))
    with pytest.raises(sg.InputError, match="before your code last changed"):
        train_own(out="finished")


def test_a_running_folder_is_refused():
    run = train("out", callback=stop_after(0))
    with RunFolder(run.dir).locked(), pytest.raises(sg.InputError, match="another process"):
        train("out")


def test_one_failed_seed_does_not_take_the_others():
    Path("out/seed-1").mkdir(parents=True)
    train("out", seeds=3, steps=64)
    for name in ("status.json", "checkpoint.safetensors", "episodes.csv"):
        for file in Path("out").rglob(name):
            file.unlink()
    Path("out/seed-1/episodes.csv").symlink_to("nowhere/episodes.csv")
    result = train("out", seeds=3, steps=64)
    assert [run.status for run in result.runs] == ["finished", "failed", "finished"]
    assert result.failed and "episodes.csv" in str(result)


def test_a_diverged_arm_is_shown_and_counted():
    recipes = "a2c:hidden=8,optimizer=sgd", "a2c:hidden=8,optimizer=sgd,lr=1e30"
    result = sg.compare("Pendulum-v1", recipes=recipes, steps=4000, seeds=2)
    assert [row.n for row in result.rows] == [2, 2] and result.failed
    assert [run.status for run in result.runs] == ["finished", "diverged"] * 2
    assert "diverged" in str(sg.report(result.files[0].parent))


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_bad_number_stops_the_run_and_keeps_the_last_good_policy(field):
    with pytest.raises(sg.RunError, match=f"step 119,997, in environment 0: the {field}"):
        sg.train(envs.Poisoned(field), QUICK, steps=10**6, out="out")
    assert np.isfinite(sg.load("out").probabilities([5])).all()
    assert json.loads(Path("out/seed-0/status.json").read_text())["steps"] > 100_000


def test_init_starts_from_the_trained_policy():
    trained, seen = train(), [0.1, 0, -0.05, 0.3]
    frozen = "a2c:envs=4,horizon=8,lr=0,critic_lr=0"
    started = sg.train("CartPole-v1", frozen, steps=1, seed=5, init=trained).policy
    assert started.value(seen) == pytest.approx(trained.policy.value(seen), rel=1e-2)
    assert started.probabilities(seen) == pytest.approx(
        trained.policy.probabilities(seen), abs=5e-3
    )
    with pytest.raises(sg.InputError, match="has hidden=8"):
        sg.train("CartPole-v1", "ppo:hidden=9", init=trained)
    with pytest.raises(sg.InputError, match="other observation or action spaces"):
        sg.train("Acrobot-v1", init=trained)


@pytest.mark.parametrize(
    "recipe",
    ["ppo:envs=1e6,horizon=1e6", "ppo:hidden=1000000x1000000", "qprop:replay=1e9,envs=1e5"],
)
def test_what_cannot_fit_in_memory_is_refused_with_its_size(recipe):
    with pytest.raises(sg.InputError, match=r"needs about [\d,.]+ GB of memory, mostly for"):
        sg.train("Pendulum-v1", recipe)
    assert not Path("runs").exists()


def signalled(arguments, number, delay):
    """Run until a checkpoint has been saved, then a little longer, and send the signal."""

    def saved():
        return {file: file.read_text() for file in Path("out").rglob("status.json")}

    before = saved()
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while saved() == before and process.poll() is None:
            time.sleep(0.005)
        time.sleep(delay)
        process.send_signal(number)
        return process.communicate(timeout=120)[1], process.returncode


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_a_comparison_survives_signals_and_kills():
    """Set STEADYGRAD_KILLS for a longer trial."""
    kills, rng = int(os.environ.get("STEADYGRAD_KILLS", "2")), random.Random(0)
    arguments = ["compare", "CartPole-v1", QUICK, f"{QUICK},gamma=0.9", "--seeds", "2"]
    arguments += ["--steps", str(100_000 * (kills + 4)), "--checkpoint-every", "0", "--out"]
    assert command(*arguments, "unbroken").returncode == 0

    for number in (signal.SIGINT, signal.SIGTERM):
        message, status = signalled([*arguments, "out"], number, 0)
        assert status == 130 and "continues from there" in message and "Traceback" not in message
    for _ in range(kills):
        assert signalled([*arguments, "out"], signal.SIGKILL, rng.uniform(0, 0.1))[1] == -9
        for policy in Path("out").rglob("policy.safetensors"):
            assert sg.load(policy.parent).act([0, 0, 0, 0]) in (0, 1)
        assert [row.n for row in sg.report("out", out="report").rows] == [2, 2]
    assert command(*arguments, "out").returncode == 0
    assert files_of("out") == files_of("unbroken")
