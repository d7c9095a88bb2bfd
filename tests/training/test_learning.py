"""Training reaches the known answer. Each threshold is far from what an untrained policy scores."""

import os
import subprocess
import sys
from functools import partial

import equinox as eqx
import gymnasium as gym
import learning_envs as envs
import numpy as np
import optax
import pytest
from support import TESTS, read_log
from toy_envs import MaskByMethod

import steadygrad as sg

SMALL_PPO = "ppo:envs=8,horizon=16,hidden=16,lr=1e-2..0,epochs=4"


@pytest.mark.parametrize(
    ("env", "recipe", "steps", "mark"),
    [
        ("CartPole-v1", "ppo", 100_000, 400),
        ("CartPole-v1", "reinforce", 100_000, 150),
        ("CartPole-v1", "reinforce:weight=total,baseline=loo", 100_000, 150),
        ("CartPole-v1", "actor-critic", 100_000, 150),
        ("CartPole-v1", "a2c:weight=advantage", 100_000, 150),
        ("Pendulum-v1", "stein-ppo", 200_000, -400),
        ("Pendulum-v1", "qprop", 200_000, -400),
    ],
)
@pytest.mark.slow_except("CartPole-v1-ppo")
def test_a_policy_from_a_jax_version_scores_on_gymnasium(env, recipe, steps, mark):
    # Any recipe leaves an occasional seed in a poor optimum.
    trained = sg.train(env, recipe, steps=steps, seeds=3)
    first, score = trained.runs[0], np.median(sg.eval(trained, episodes=10).per_seed)
    assert first.history.returns[:10].mean() < mark < score
    assert np.isfinite(read_log(first, "metrics")["snr"][-1])


def test_ppo_learns_on_gymnasium_itself():
    assert sg.train("CartPole-v1", steps=30_000, backend="gymnasium").final_return > 150


def test_the_critic_bootstraps_through_a_time_limit():
    recipe = "a2c:gamma=0.9,envs=2,horizon=7,hidden=8,critic_lr=0.02..0"
    policy = sg.train(envs.OneState(), recipe, steps=30_000).policy
    assert policy.value([0]) == pytest.approx(10, abs=0.05)


@pytest.mark.slow
def test_a_shifted_discrete_space():
    policy = sg.train(envs.shifted, SMALL_PPO, steps=3000).policy
    assert [policy.act(seen, greedy=True) for seen in (-1, 1)] == [1, -1]
    assert policy.probabilities(-1).argmax() == 2
    with pytest.raises(sg.InputError, match="from -1 to 1"):
        policy.act(2)


@pytest.mark.slow
def test_only_bounded_dimensions_are_rescaled():
    untrained = sg.train(envs.seventy, SMALL_PPO.replace("1e-2..0", "0"), steps=1).policy
    np.testing.assert_allclose(untrained.act([0], greedy=True), [50, 0, 0], atol=1)
    trained = sg.train(envs.seventy, SMALL_PPO, steps=15_000).policy
    assert (np.abs(trained.act([0], greedy=True) - [70, -2, 3]) < [3, 0.2, 0.2]).all()


@pytest.mark.parametrize(
    "scale",
    [
        {"centre": 1000},
        {"spread": 1e-7, "prize": 1e-7},
        {"spread": 1e9, "prize": 1e9},
        {"wage": 100},
    ],
    ids=str,
)
def test_the_scale_of_observations_and_rewards_does_not_matter(scale):
    env = envs.scaled(**scale)
    policy = sg.load(sg.train(partial(envs.scaled, **scale), SMALL_PPO, steps=4000))
    assert min(policy.probabilities(env.see(side))[side] for side in (0, 1)) > 0.9


@pytest.mark.slow
def test_nested_spaces_with_mixed_actions():
    env, run = envs.nested(), sg.train(envs.nested, SMALL_PPO, steps=10_000)
    for side in (0, 1):
        action = run.policy.act(env.see(side), greedy=True)
        assert env.action_space.contains(action) and env.pay(side, action) > 3.8


def test_pictures_go_through_a_cnn():
    run = sg.train(envs.picture, "ppo:hidden=16,horizon=8,lr=2e-3", steps=1500)
    assert run.policy.agent.actor.network.encoders and run.final_return > 0.9
    assert run.policy.value(envs.picture().see(0)) == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_masks_hold_in_a_compiled_environment_and_in_act():
    run = sg.train(envs.MaskedMatch, SMALL_PPO, steps=3000)
    assert read_log(run, "episodes")["return"].max() == 1
    assert sg.eval(run, env=envs.MaskedMatch, greedy=True, episodes=20).mean == 1
    assert run.policy.act({"side": 0}, mask=[0, 1, 0]) == 1
    with pytest.raises(sg.InputError, match="trained with action masks"):
        run.policy.act({"side": 0})


@pytest.mark.slow
def test_one_legal_action_trains_with_no_entropy():
    metrics = read_log(sg.train(MaskByMethod, "ppo:hidden=8,envs=2,horizon=6", steps=48), "metrics")
    assert metrics["entropy"].tolist() == [0] * 4


@pytest.mark.slow
def test_a_vector_environment_with_reset_steps():
    make = partial(gym.vector.SyncVectorEnv, [envs.shifted] * 4)
    run = sg.train(make, "ppo:horizon=32,hidden=16,lr=1e-2", steps=2000)
    assert run.steps == run.episodes and run.final_return > 0.9


@pytest.mark.slow
def test_equal_rewards_in_a_batch_that_does_not_divide():
    run = sg.train(envs.Steps(length=1), "ppo:envs=5,horizon=13,minibatches=2,hidden=8", steps=650)
    assert np.isfinite(run.policy.probabilities([0])).all()


def mlp(shape, outputs, key):
    return eqx.nn.MLP(shape[0], outputs, 16, 1, key=key)


@pytest.mark.slow
def test_the_users_own_network_and_optimiser():
    recipe = sg.Recipe("ppo", network=mlp, optimizer=optax.adamw(1e-2), envs=8, horizon=16)
    run = sg.train(envs.scaled, recipe, steps=3000)
    assert run.final_return > 0.9
    with pytest.raises(sg.InputError, match="your own network"):
        sg.load(run)
    loaded = sg.load(run, network=f"{TESTS}/training/test_learning.py:mlp")
    assert loaded.act([1, 5.1], greedy=True) == 1


@pytest.mark.slow
def test_training_works_after_the_user_has_turned_on_64_bits():
    script = (
        "import steadygrad as sg;"
        "print(sg.train('Pendulum-v1', 'qprop:batch_episodes=2,hidden=4', episodes=4).episodes)"
    )
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout == b"4\n", done.stderr
