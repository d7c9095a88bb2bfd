"""`tune` finds better settings, proves them on other seeds, and can be interrupted."""

import json
import tomllib
from pathlib import Path

import gymnasium as gym
import pytest
from support import QUICK, files_of

import steadygrad as sg
from steadygrad.cli.main import run
from steadygrad.commands.config import config_text
from steadygrad.training.hooks import Progress

pytest.importorskip("optuna")

BANDIT = "steadygrad/GaussianBandit-v0"
FIXED = f"{QUICK},gamma=0.99,lam=0.9,entropy=0,init_std=1,critic_lr=0.01"
SEARCH = {"search": "lr=1e-5..0.3", "steps": 640, "trials": 12}


def tune(**options):
    return sg.tune(BANDIT, FIXED, **SEARCH | options)


def test_the_winner_beats_the_defaults_on_seeds_that_the_search_never_saw():
    result = tune(seed=7, out="out")
    assert {trial.state for trial in result.trials} == {"complete", "pruned"}
    assert all((len(t.scores) == 3) == (t.state == "complete") for t in result.trials)
    assert {path.name for path in Path("out/trials").glob("*/*")} == {"seed-7", "seed-8", "seed-9"}

    tuned, defaults = result.confirmation.rows
    assert [seed.history.seed for seed in tuned.seeds] == [10, 11, 12, 13, 14]
    assert (tuned.name, defaults.name) == ("tuned", "defaults") and tuned.ci[0] > defaults.ci[1]

    again = sg.train(config=result.config, seed=10, seeds=5)
    assert files_of(again) == files_of(result.confirmation.runs[0].dir.parent)
    assert result.recipe.lr[1] == 0  # the default's schedule is kept


def test_the_advice_is_the_defaults_if_the_best_trial_loses_to_them():
    result = tune(search="lr=1e-7..1e-6", trials=2, seeds=1, fresh_seeds=2)
    assert not result.confirmed and result.tuned.lr and result.recipe.lr is None
    assert f"Keep {FIXED}" in " ".join(str(result).split())
    assert "\nlr" not in result.config.read_text()


def test_an_interrupted_search_continues_and_trains_nothing_twice():
    class Interrupting(Progress):
        stages = 0

        def begin(self, labels, seeds):
            self.stages += 1
            if self.stages == 5:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(progress=Interrupting())
    written = {file: file.stat().st_mtime_ns for file in Path("runs").rglob("policy.*")}
    continued, unbroken = tune(), tune(out="unbroken")
    assert len(written) == 16 and len(list(Path("runs").iterdir())) == 1
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert continued.trials == unbroken.trials
    assert tune(trials=13).trials[:12] == unbroken.trials


def test_settings_that_diverge_or_clash_only_fail_their_trial():
    search = {"lr": [0.01, 1e30], "critic_minibatches": [1, 1000]}
    result = tune(search=search, seeds=1, fresh_seeds=2)
    problems = " ".join(trial.problem for trial in result.trials if trial.state == "failed")
    assert "NaN" in problems and "more than a batch" in problems
    assert (result.recipe.lr, result.recipe.critic_minibatches) == (0.01, 1)


def test_the_usual_ranges_leave_out_what_is_fixed_or_has_no_effect(capfd):
    small = "--steps", "64", "--trials", "2", "--seeds", "1", "--fresh-seeds", "2", "--json"
    assert run(["tune", "CartPole-v1", f"{QUICK},gamma=0.9", "--search", "lam=0|1", *small]) == 0
    result = json.loads(capfd.readouterr().out)
    assert result["search"].keys() == {"lr", "critic_lr", "entropy", "lam"}
    assert (result["search"]["lam"], result["search"]["lr"]) == ("0|1", "0.0001..0.01")


def test_a_config_says_what_it_cannot_hold():
    result = sg.tune(lambda: gym.make("CartPole-v1"), QUICK, steps=64, trials=1, seeds=1)
    assert "pass them again: ['env']" in result.config.read_text()
    assert sg.train("CartPole-v1", config=result.config).steps == 64


def test_a_config_holds_an_environment_argument_of_any_name():
    text = config_text({"env_args": {"recipe": "soup"}}, sg.Recipe("ppo"))
    assert tomllib.loads(text) == {"env_args": {"recipe": "soup"}, "recipe": {"name": "ppo"}}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("learning_rate=1e-4..1e-3", "Did you mean lr"),
        ("lr=1e-2..1e-4", "up to a larger one"),
        ("lr", "KEY=LOW..HIGH"),
        ("hidden=32..64", "not a range"),
        ("gamma=0.9..1.1", "gamma=1.1 is not valid"),
        ("clip=0.1..0.3", "clip has no effect"),
        (None, "fixes all"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(search, message):
    with pytest.raises(sg.InputError, match=message):
        sg.tune(BANDIT, FIXED + ",lr=0.1" * (search is None), search=search)
    assert not Path("runs").exists()


def test_a_folder_of_other_runs_is_refused():
    sg.train("CartPole-v1", QUICK, steps=32, out="out")
    with pytest.raises(sg.InputError, match="holds another run"):
        tune(out="out")
