import gymnasium as gym
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import steadygrad as sg
from steadygrad.envs.environment import Environment
from steadygrad.envs.jax.classic import CartPole

# Each with a way to act that reaches the goal, so that the ending is compared too.
TASKS = [
    ("CartPole-v1", {}, lambda state: int(state[2] + 0.01 * state[3] > 0)),
    ("CartPole-v1", {"sutton_barto_reward": True}, lambda state: 1),
    ("Acrobot-v1", {}, lambda state: 2 * int(state[3] > 0)),
    ("Pendulum-v1", {}, lambda state: np.float32([3 * np.sign(state[1])])),
    ("Pendulum-v1", {"g": 3.0}, lambda state: np.float32([0.5])),
    ("MountainCar-v0", {}, lambda state: 2 * int(state[1] > 0)),
    ("MountainCar-v0", {"goal_velocity": 0.04}, lambda state: 2 * int(state[1] > 0)),
    ("MountainCarContinuous-v0", {}, lambda state: np.float32([1.2 * np.sign(state[1])])),
]


def compare_steps(version, env, act, steps=1500):
    """Step both from Gymnasium's state. Returns the number of terminations seen."""
    step = jax.jit(
        lambda s, a: (lambda n, r, t: (version.observe(n), r, t))(*version.step(s, a, None))
    )
    rng, terminations = np.random.default_rng(0), 0
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        state = np.array(env.unwrapped.state, np.float32)
        action = act(state) if rng.random() < 0.9 else env.action_space.sample()
        seen, reward, terminated = step(state, action)
        real_seen, real_reward, real_terminated, truncated, _ = env.step(action)
        assert_allclose(seen, real_seen, atol=1e-4, rtol=1e-4)
        assert_allclose(reward, real_reward, atol=1e-4, rtol=1e-5)
        assert terminated == real_terminated
        terminations += real_terminated
        if real_terminated or truncated:
            env.reset()
    return terminations


@pytest.mark.parametrize(("env_id", "args", "act"), TASKS)
def test_a_jax_version_steps_as_gymnasium_does(env_id, args, act):
    version, env = Environment.find(env_id, args).compiled, gym.make(env_id, **args)
    assert (version.observation_space, version.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert version.max_episode_steps == env.spec.max_episode_steps
    assert (compare_steps(version, env, act) > 0) == (env_id != "Pendulum-v1")


def test_the_comparison_catches_other_physics():
    env = gym.make("CartPole-v1")
    env.unwrapped.force_mag = 10.1
    with pytest.raises(AssertionError):
        compare_steps(CartPole(), env, lambda state: 0)


@pytest.mark.parametrize("env_id", sorted({env_id for env_id, _, _ in TASKS}))
def test_a_jax_version_starts_as_gymnasium_does(env_id):
    version, env = Environment.find(env_id).compiled, gym.make(env_id).unwrapped
    ours = np.array(jax.vmap(version.reset)(jax.random.split(jax.random.key(0), 1000)))
    theirs = np.array([env.reset(seed=seed) and np.array(env.state) for seed in range(1000)])
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3
    assert stats.ks_2samp(1.3 * ours, theirs).pvalue.min() < 1e-3


def test_a_jax_version_is_used_only_if_it_honours_every_argument():
    assert Environment.find("CartPole-v0").compiled == CartPole(max_episode_steps=200)
    assert Environment.find("CartPole-v1", {"max_episode_steps": 7}).task.time_limit == 7
    assert Environment.find("CartPole-v1", {"render_mode": "rgb_array"}).backend == "gymnasium"
    assert Environment.find("CartPole-v1", backend="gymnasium").compiled is None
    with pytest.raises(sg.InputError, match="no JAX version"):
        Environment.find("FrozenLake-v1", backend="compiled")
