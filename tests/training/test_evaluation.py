"""Evaluations in training, held-out tasks, the best policy, callbacks and extended runs."""

import json
import os
import signal
import traceback
from pathlib import Path

import jax
import numpy as np
import pytest
from info_envs import CompiledShop, SharedData, Shop
from numpy.testing import assert_allclose
from support import QUICK, TESTS, command, files_of, read_log

import steadygrad as sg
from steadygrad.commands.train.progress import Lines

FAST = f"{QUICK},lr=0.01"


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_evaluating_changes_no_weight_log_or_score(backend):
    options = {"steps": 1000, "backend": backend, "eval_episodes": 3}
    plain = sg.train("CartPole-v1", QUICK, **options)
    run = sg.train("CartPole-v1", QUICK, eval_every=300, **options)
    assert files_of(run) == files_of(plain) and run.score == plain.score
    assert read_log(run, "evaluations")["step"].tolist() == [320, 608, 928, 1024]


@pytest.mark.parametrize("env", [Shop, CompiledShop])
def test_the_best_policy_is_the_one_that_led_on_the_held_out_task(env):
    # What training teaches is wrong on the held-out task, so the first policy is the best there.
    seen, held_out = {}, {"bonus": 10, "good": 0}

    def callback(update):
        if "eval_return" in update:
            seen[update["step"]] = update.policy.probabilities([1.0])

    options = {"eval_every": 64, "eval_episodes": 200, "callback": callback}
    run = sg.train(env, FAST, steps=1600, eval_env_args=held_out, **options)
    evaluations = read_log(run, "evaluations")
    assert run.final_return < 1.01 and 10 <= run.score < 10.1 < run.best_score
    assert run.best_step == evaluations["step"][evaluations["return"].argmax()] < 200
    assert run.best_score != pytest.approx(evaluations["return"].max(), abs=1e-6)
    assert_allclose(sg.load(run, best=True).probabilities([1.0]), seen[run.best_step])
    played = sg.eval(run, best=True, env=env, env_args=held_out, episodes=200)
    assert abs(played.mean - run.best_score) < 4 * played.sd / 10 < played.mean - run.score


def test_tasks_that_keep_their_data_in_one_place_do_not_mix():
    options = {"eval_every": 64, "eval_episodes": 1, "eval_env_args": {"bonus": 10}}
    run = sg.train(SharedData, QUICK, steps=256, **options)
    assert read_log(run, "episodes")["return"].max() < 1.01 and run.score >= 10
    with pytest.raises(sg.InputError, match="share state"):
        sg.train(SharedData, QUICK, workers=0, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_env": "CartPole-v1"}, "evaluation task.*other spaces"),
        ({"eval_env": "Cartpol-v1"}, "evaluation task.*Did you mean"),
        ({"eval_env_args": {"splitt": 1}}, "evaluation task.*splitt"),
        ({"eval_env_args": {"fails_at": 2}}, "(?s)evaluation task.*no such day"),
        ({"eval_every": 0}, "eval_every must be a whole number"),
        ({"eval_every": 10, "eval_episodes": 0}, "needs episodes"),
    ],
)
def test_a_bad_evaluation_is_one_short_error_before_training(options, message, tmp_path):
    with pytest.raises(sg.InputError, match=message) as caught:
        sg.train(Shop, QUICK, **options)
    assert len(traceback.extract_tb(caught.tb)) <= 2 and not list(tmp_path.iterdir())


KILLED = """
import os
from pathlib import Path
from info_envs import Shop

class Killed(Shop):
    resets = 0
    def reset(self, **options):
        self.resets += 1
        if self.bonus and self.resets == 2 and Path("out").exists() and not Path("done").exists():
            Path("done").touch()
            os.kill(os.getpid(), {number})
        return super().reset(**options)
"""


def test_a_kill_during_an_evaluation_loses_nothing():
    Path("killed.py").write_text(KILLED.format(number=int(signal.SIGKILL)))
    arguments = "train", "killed.py:Killed", "reinforce:hidden=8,episode_cap=8", "--steps=200"
    arguments += "--eval-every=50", "--eval-episodes=1", "--eval-env-arg=bonus=1", "--workers=0"
    variables = os.environ | {"PYTHONPATH": str(TESTS)}
    assert command(*arguments, "--out=out", env=variables).returncode == -signal.SIGKILL
    saved = json.loads(Path("out/seed-0/status.json").read_text())["steps"]
    assert saved >= 50
    for out in ("out", "unbroken"):
        assert command(*arguments, f"--out={out}", env=variables).returncode == 0
    names = "episodes.csv", "evaluations.csv", "best.safetensors", "policy.safetensors"
    assert files_of("out", names) == files_of("unbroken", names)


def test_a_callback_has_each_updates_policy_and_a_log_of_its_own():
    def callback(update):
        if update["update"] in (2, 3):
            update.policy.save(f"{update['update']}.safetensors")
            update.log({"=value, at 0": update.policy.value([0, 0, 0, 0])})

    constant = f"{QUICK},lr=0.01,critic_lr=0.01,entropy=0,stagger=none"
    run = sg.train("CartPole-v1", constant, steps=320, callback=callback)
    logged = read_log(run, "callback")
    assert logged["step"].tolist() == [64, 96]
    for updates, value in zip((2, 3), logged["'=value, at 0"], strict=True):
        short = sg.train("CartPole-v1", constant, steps=32 * updates).policy
        assert value == pytest.approx(short.value([0, 0, 0, 0]))
        assert sg.load(f"{updates}.safetensors").value([0, 0, 0, 0]) == pytest.approx(value)


def test_an_extended_run_equals_one_that_never_stopped():
    constant = f"{QUICK},lr=0.01,critic_lr=0.01,entropy=0,stagger=none"
    sg.train("CartPole-v1", constant, steps=640, out="out")
    longer = sg.train("CartPole-v1", constant, steps=1280, out="out", eval_every=320)
    whole = sg.train("CartPole-v1", constant, steps=1280)
    assert files_of(longer) == files_of(whole) and longer.score == whole.score
    assert longer.frame("evaluations").step.tolist() == [640, 960, 1280]
    with pytest.raises(sg.InputError, match="its budget is 1,280 steps, not 640"):
        sg.train("CartPole-v1", constant, steps=640, out="out")

    for checkpoint in Path("out").rglob("checkpoint*"):
        checkpoint.unlink()
    with pytest.raises(sg.InputError, match="lost its checkpoint"):
        sg.train("CartPole-v1", constant, steps=2000, out="out")
    assert files_of("out") == files_of(whole)


def test_a_schedule_is_stretched_over_the_larger_budget():
    for steps in (320, 1280):
        run = sg.train(Shop, f"{QUICK},lr=0.01..0", steps=steps, out="out")
    rates = read_log(run, "metrics")["lr"]
    assert_allclose(rates[9:12], [0.001, 0.0075, 0.00725], rtol=1e-4)


@pytest.mark.slow
def test_the_policy_loss_and_gradient_norm_are_those_of_the_step_taken():
    recipe = f"{QUICK},optimizer=sgd,lr=0.1,max_grad_norm=none,entropy=0"
    algorithm = sg.algorithm("CartPole-v1", recipe, steps=64)
    before = jax.jit(algorithm.init)(jax.random.key(0))
    after, metrics = jax.jit(algorithm.step)(before)
    moved = np.linalg.norm(after.actor.weights - before.actor.weights)
    assert float(metrics["gradient_norm"]) == pytest.approx(moved / 0.1, rel=1e-4)
    batch = jax.jit(lambda state: algorithm.prepare(*algorithm.collect(state))[1])(before)
    assert float(metrics["policy_loss"]) == pytest.approx(
        -float(batch.terms.weight.mean()), rel=1e-4
    )


def test_train_leaves_a_picture_and_prints_a_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(Lines, "SECONDS", 0)
    run = sg.train("CartPole-v1", f"{QUICK},label=$x^$", steps=640, seeds=2, eval_every=320)
    assert (run.out / "training.png").read_bytes().startswith(b"\x89PNG")
    assert "$x^$: " in capsys.readouterr().err
    points = run.plot().axes[0].lines[1].get_xydata()
    assert_allclose(points, run.runs[0].frame("evaluations")[["step", "return"]])

    for picture in (b"", b"my own"):
        if picture:
            (run.out / "training.png").write_bytes(picture)
        again = sg.train(
            "CartPole-v1", QUICK, steps=64, out=run.out, overwrite=True, progress=False
        )
        assert ("no picture" in str(again)) == bool(picture) and not capsys.readouterr().err
    assert (run.out / "training.png").read_bytes() == picture
