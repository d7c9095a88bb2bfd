"""Seeds batched for a GPU learn what they would alone. Without one, the CPU runs the batch."""

import numpy as np
import pytest
from support import QUICK, files_of, read_log

import steadygrad as sg
from steadygrad.training.devices import machine


@pytest.fixture
def batched(monkeypatch):
    def train(*arguments, accelerated=True, **options):
        monkeypatch.setattr(machine, "accelerated", lambda: accelerated)
        return sg.train(*arguments, **{"seeds": 3} | options)

    return train


@pytest.mark.parametrize(
    ("env", "recipe", "budget"),
    [
        ("Pendulum-v1", "ppo:envs=3,horizon=70,epochs=2,hidden=8,target_kl=1e-4", {"steps": 1000}),
        ("CartPole-v1", "trpo:envs=4,horizon=16,hidden=8", {"episodes": 12}),
        # These seeds spend their budgets in different numbers of updates.
        ("CartPole-v1", "reinforce:baseline=value,hidden=8", {"steps": 400, "eval_every": 150}),
    ],
)
@pytest.mark.slow_except("reinforce")
def test_a_seed_in_a_batch_differs_by_rounding_at_most(batched, env, recipe, budget):
    together = batched(env, recipe, **budget).runs
    apart = batched(env, recipe, accelerated=False, **budget).runs
    for ours, theirs in zip(together, apart, strict=True):
        for log in ("episodes", "metrics", *(["evaluations"] if "eval_every" in budget else [])):
            expected = read_log(theirs, log)
            for name, column in read_log(ours, log).items():
                np.testing.assert_allclose(column, expected[name], 2e-2, 1e-4, err_msg=name)
    assert len({run.history.returns.tobytes() for run in together}) == 3


def test_the_others_go_on_when_a_seed_stops_and_it_continues_to_the_same_bits(batched):
    def stop_one(update):
        return sg.STOP if update["seed"] == 1 else None

    unbroken = batched("CartPole-v1", QUICK, steps=40_000)
    stopped = batched("CartPole-v1", QUICK, steps=40_000, out="out", callback=stop_one)
    assert [run.status for run in stopped.runs] == ["finished", "unfinished", "finished"]
    assert files_of(batched("CartPole-v1", QUICK, steps=40_000, out="out")) == files_of(unbroken)


def test_more_seeds_than_fit_in_one_batch(batched, monkeypatch):
    monkeypatch.setattr(machine, "most_open_runs", lambda: 3)
    runs = batched("CartPole-v1", QUICK, steps=320, seeds=6).runs
    assert [(run.seed, run.steps) for run in runs] == [(seed, 320) for seed in range(6)]
