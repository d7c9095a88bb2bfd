"""Numbers from `info` are right on every back end, in the logs and in the score."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from info_envs import CompiledShop, Shop
from numpy.testing import assert_allclose
from support import QUICK, read_log

import steadygrad as sg
from steadygrad.envs.info import add_steps, episode_columns, parse_info

KEYS = ["cost", "cost:mean", "cost:last", "parts.fee"]


def vector(mode):
    return lambda: SyncVectorEnv([Shop] * 4, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("env", "recipe", "options"),
    [
        (Shop, QUICK, {"workers": 0}),
        (Shop, QUICK, {"workers": 2}),
        (Shop, "reinforce:hidden=8,episode_cap=8", {"workers": 0}),
        (CompiledShop, QUICK, {}),
        *[(vector(mode), "a2c:horizon=8,hidden=8", {}) for mode in AutoresetMode],
    ],
)
def test_each_episode_has_its_own_numbers(env, recipe, options):
    run = sg.train(env, recipe, steps=320, info=KEYS, eval_episodes=1, **options)
    logged = read_log(run, "episodes")
    n = logged["length"]
    assert len(n) > 40
    assert_allclose(logged["cost_sum"], n * (n + 1) / 2)
    assert_allclose(logged["cost_mean"], (n + 1) / 2)
    assert_allclose(logged["cost_last"], n)
    assert_allclose(logged["parts.fee"], n / 2)
    assert_allclose(logged["is_success"], n % 2 == 0)

    metrics = read_log(run, "metrics")
    counts = np.diff(metrics["episode"], prepend=0)
    assert_allclose(np.nansum(metrics["cost_last"] * counts), n.sum())
    n = run.info["cost_last"]
    assert run.info["cost_sum"] == n * (n + 1) / 2 and run.info["is_success"] == (n % 2 == 0)
    assert "success" in str(run)


def test_envpool_and_gymnasium_add_up_to_the_return():
    pytest.importorskip("envpool")
    for backend, keys in [
        ("envpool", "reward_run,reward_ctrl"),
        ("auto", "reward_forward,reward_ctrl"),
    ]:
        options = {"backend": backend, "info": keys, "env_args": {"max_episode_steps": 10}}
        logged = read_log(sg.train("HalfCheetah-v5", QUICK, steps=160, **options), "episodes")
        assert_allclose(sum(logged[key] for key in keys.split(",")), logged["return"], atol=1e-4)


def test_a_success_that_comes_late_gains_its_column():
    class Late(gym.Wrapper):
        def __init__(self):
            super().__init__(Shop())
            self.steps = 0

        def step(self, action):
            *outcome, _ = self.env.step(action)
            self.steps += 1
            return *outcome, {"is_success": True} if self.steps > 40 else {}

    success = read_log(sg.train(Late, QUICK, steps=320, workers=0), "episodes")["is_success"]
    assert np.isnan(success[:20]).all() and (success[-20:] == 1).all()


@pytest.mark.parametrize(
    ("env", "key", "message"),
    [
        (Shop, "cots", "no cots.*Did you mean cost"),
        (CompiledShop, "zzz:last", "no zzz.*It has cost"),
        ("CartPole-v1", "cost", "had no cost"),
        (Shop, "name", "must be one number, but is 'shop'"),
        (Shop, "parts", "must be one number"),
        (Shop, "cost:max", "KEY:mean or KEY:last"),
    ],
)
def test_a_bad_key_is_refused_before_anything_is_written(env, key, message, tmp_path):
    with pytest.raises(sg.InputError, match=message):
        sg.train(env, QUICK, info=key)
    assert not list(tmp_path.iterdir())


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.none() | st.integers(-9, 9))), st.integers(0, 9))
def test_totals_agree_with_plain_lists_however_the_steps_are_cut(steps, cut):
    keys, totals = parse_info("x,x:mean,x:last"), np.zeros((3, 3, 4))
    for part in filter(None, (steps[:cut], steps[cut:])):
        values = np.array([[value] * 3 + [None] for _, value in part], float)
        add_steps(totals, np.array([episode for episode, _ in part]), values)
    columns = episode_columns(totals, keys)
    for episode in range(3):
        own = [value for index, value in steps if index == episode and value is not None]
        expected = [sum(own), *([np.mean(own), own[-1]] if own else [np.nan] * 2)]
        assert_allclose([column[episode] for column in columns.values()], expected)
