"""Observations, rewards and bounds on awkward scales, and masks inside observations, all learn."""

from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import learning_envs as envs
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUICK, read_log
from toy_envs import Counter

import steadygrad as sg
from steadygrad.policies.normalizers import Moments
from steadygrad.spaces.layout import Layout

SMALL_PPO = "ppo:envs=8,horizon=16,hidden=16,lr=1e-2..0,epochs=4"
update = jax.jit(Moments.update)


def fitted(values, robust=True):
    moments = Moments.empty(1, robust)
    for batch in np.float32(values).reshape(-1, 250, 1):
        moments = update(moments, batch, np.ones(250, bool))
    return moments


def standard(moments, *values):
    return np.asarray(moments.standardize(np.float32(values)[:, None]))[:, 0]


def test_rare_readings_stay_apart():
    values = np.random.default_rng(0).choice(3, 20_000, p=[0.997, 0.0015, 0.0015])
    assert np.diff(standard(fitted(values), 0, 1, 2)) == pytest.approx(2.8, rel=0.2)
    assert np.ptp(standard(fitted(values, robust=False), 1, 2)) == 0


@pytest.mark.parametrize(("outlier", "share"), [(9999, 0.0005), (-9999, 0.02), (1e30, 0.002)])
def test_outliers_do_not_set_the_scale(outlier, share):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(20_000) < share, outlier, rng.uniform(-1, 1, 20_000))
    values[0] = outlier
    assert np.ptp(standard(fitted(values), -1, 1)) > 0.5
    assert np.ptp(standard(fitted(values, robust=False), -1, 1)) < 0.02


def test_a_joint_that_mostly_rests_at_its_stop_has_no_outliers():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(20_000) < 0.03, rng.uniform(-1, 0, 20_000), 0)
    values += rng.normal(0, 0.01, 20_000)
    assert fitted(values).scale[0] == pytest.approx(values.std(), rel=0.02)


def test_ordinary_features_keep_their_moments_and_a_lasting_change_is_followed():
    rng = np.random.default_rng(0)
    values = rng.laplace(3, 2, 5000)
    assert fitted(values).scale[0] == pytest.approx(values.std(), rel=1e-3)
    values = np.concatenate([rng.normal(0, 1e-3, 1000), rng.normal(0, 1, 19_000)])
    assert fitted(values).scale[0] == pytest.approx(values.std(), rel=0.1)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(-1e30, 1e30).filter(lambda x: abs(x) > 1e-3))
def test_replay_gets_any_raw_value_back(value):
    moments = fitted(np.tile([-2, 2], 125))
    assert moments.unstandardize(standard(moments, value)[None])[0, 0] == pytest.approx(value, 1e-4)


@pytest.mark.parametrize(
    "scale",
    [
        {"centre": 1e9},
        {"centre": 1, "spread": 1e-10},
        {"spread": 1e25, "prize": 1e20},
        {"spread": 1e-25, "prize": 1e-25},
    ],
    ids=str,
)
def test_scales_beyond_float32s_digits_and_squares(scale):
    env, run = envs.scaled(**scale), sg.train(partial(envs.scaled, **scale), SMALL_PPO, steps=4000)
    assert min(sg.load(run).probabilities(env.see(side))[side] for side in (0, 1)) > 0.9
    assert run.score > 0.9 * scale.get("prize", 1)


def corner(dtype, high, side=8):
    """Only the last cell of the grid shows the answer."""

    def see(answer):
        return (answer * (np.arange(side**2) == side**2 - 1)).reshape(side, side).astype(dtype)

    return envs.OneStep(Box(0, high, (side, side), dtype), Discrete(2), see, np.equal)


GRIDS = {
    "codes": partial(corner, np.uint8, 255),
    "floats": partial(corner, np.float64, 1, side=4),
    "booleans": partial(corner, bool, 1),
}


@pytest.mark.parametrize("kind", GRIDS)
@pytest.mark.slow
def test_grids_learn_through_a_cnn_that_sees_every_cell(kind):
    run = sg.train(GRIDS[kind], "ppo:network=cnn,hidden=16,envs=8,horizon=8,lr=3e-3", steps=2000)
    assert run.score > 0.9 and run.policy.agent.actor.network.encoders
    pytest.importorskip("jax2onnx")
    assert sg.export(run, out="policy.onnx", greedy=True).out.exists()


@pytest.mark.parametrize(
    ("low", "high", "real"),
    [(-1e10, 1e10, False), (0, 1e9, False), (-1e6, 1e6, True), (2.4e9, 2.5e9, True)],
)
@pytest.mark.slow
def test_bounds_that_mean_no_bound(low, high, real):
    (part,) = Layout.from_space(Box(low, high, (1,)), "action").parts
    assert part.has_range(1e8).tolist() == [real]
    env = partial(envs.OneStep, Box(0, 1, (1,)), Box(low, high, (1,)), np.atleast_1d, lambda *_: 0)
    policy = sg.train(env, QUICK, steps=32).policy
    assert (np.ptp(policy.act(np.zeros((50, 1)))) > 100) == real


def masked(size=3):
    """The side is the one option that is illegal. A later option pays more."""

    def pay(side, action):
        assert action != 2 * side
        return action

    def see(side):
        return {"action_mask": np.int8(np.arange(size) != 2 * side), "time": np.array([1e9 + side])}

    space = Dict(action_mask=MultiBinary(size), time=Box(0, np.inf, (1,), np.float64))
    return envs.OneStep(space, Discrete(3), see, pay)


@pytest.mark.parametrize("env", [masked, lambda: gym.vector.SyncVectorEnv([masked] * 4)])
@pytest.mark.slow_except("masked")
def test_a_mask_in_the_observation_is_used_everywhere(env):
    run, seen = sg.train(env, f"{QUICK},lr=0.05", steps=1000), masked().see(1)
    assert run.policy.probabilities(seen)[2] == 0 and run.policy.act(seen, greedy=True) == 1
    assert sg.eval(run, env=env).mean > 1.2
    assert 'observation["action_mask"]' in str(sg.check(env, episodes=4))
    with pytest.raises(sg.InputError, match="no legal action"):
        run.policy.act(seen, mask=[0, 0, 1])


def test_an_exported_policy_keeps_the_mask_and_the_digits():
    pytest.importorskip("jax2onnx")
    import onnxruntime

    run = sg.train(masked, f"{QUICK},lr=0.05", steps=1000)
    model = onnxruntime.InferenceSession(sg.export(run, out="policy.onnx", greedy=True).out)
    seen = {"action_mask": np.int8([[0, 1, 1], [1, 1, 0]]), "time": 1e9 + np.eye(2)[:, 1:]}
    (actions,) = model.run(None, {f"observation.{key}": value for key, value in seen.items()})
    assert actions.tolist() == run.policy.act(seen, greedy=True).tolist() == [2, 1]


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(sg.InputError, match=r"has 4 entries\. A mask needs 3"):
        sg.train(partial(masked, 4))


class Broken(Counter):
    def __init__(self, last, truncate=False):
        super().__init__(truncate=truncate)
        self.last = last

    def step(self, action):
        observation, *rest = super().step(action)
        return self.last if self.count[0] == 3 else observation, *rest


class CompiledBroken(envs.Steps):
    def observe(self, state):
        return jnp.where(state == 3, jnp.nan, state)


@pytest.mark.parametrize("last", [np.float32([np.nan]), None, np.zeros(5)], ids=str)
def test_an_unusable_observation_is_accepted_only_at_a_termination(last):
    env = partial(Broken, last)
    assert sg.train(env, QUICK, steps=64).score == 6 and not sg.check(env, episodes=3).failed
    with pytest.raises(sg.RunError, match="observation"):
        sg.train(partial(env, truncate=True), QUICK, steps=64)


@pytest.mark.parametrize("recipe", [QUICK, "reinforce:baseline=value,control=trajectory,hidden=8"])
@pytest.mark.slow
def test_and_in_a_compiled_environment(recipe):
    run = sg.train(CompiledBroken(limit=3), recipe, steps=64)
    assert run.score == 30 and np.isfinite(read_log(run, "metrics")["value_loss"]).all()


@pytest.mark.parametrize(
    ("env", "recipe"),
    [
        ("CartPole-v1", "reinforce:batch_episodes=1,gamma=1,baseline=mean"),
        ("CartPole-v1", "reinforce:batch_episodes=1,gamma=1,normalize=standard"),
        ("CartPole-v1", "reinforce:gamma=1,weight=total,normalize=episode"),
        ("CartPole-v1", "ppo:envs=1,horizon=1"),
        ("steadygrad/Bandit-v0", "reinforce:batch_episodes=1,baseline=mean"),
    ],
)
def test_a_recipe_that_weighs_every_step_by_0_is_refused(env, recipe):
    with pytest.raises(sg.InputError, match="weigh every step by 0"):
        sg.train(env, recipe)
