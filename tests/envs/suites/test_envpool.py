"""EnvPool stands in for Gymnasium only where it is the same task."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from steadygrad.envs.environment import Environment
from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.source import EnvSource
from steadygrad.envs.suites.envpool import SAME_TASKS
from steadygrad.errors import InputError

envpool = pytest.importorskip("envpool")
pytest.importorskip("mujoco")


def simulate(env_id, backend, num_envs=2, expected_steps=1, **env_args):
    source = EnvSource.parse(env_id, env_args)
    return open_simulator(source, num_envs, cores=1, expected_steps=expected_steps, backend=backend)


def assert_same_steps(env_id, time_limit, steps, monkeypatch):
    """Play both from the noiseless start, pausing now and then. Returns Gymnasium's steps."""
    noiseless = partial(envpool.make_gymnasium, reset_noise_scale=0.0)
    monkeypatch.setattr(envpool, "make_gymnasium", noiseless)
    generator, played = np.random.default_rng(0), []
    with (
        simulate(env_id, "envpool", max_episode_steps=time_limit) as pool,
        simulate(env_id, "gymnasium", max_episode_steps=time_limit, reset_noise_scale=0) as real,
    ):
        pool.reset(np.arange(2))
        real.reset(np.arange(2))
        for _ in range(steps):
            actions = real.actions.sample(2, None, generator)
            active = generator.random(2) < 0.8
            ours, theirs = pool.step(actions, active), real.step(actions, active)
            for field in ("observation", "reward", "terminated", "truncated", "valid"):
                np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), atol=1e-5)
            assert ours.last_observation.keys() == theirs.last_observation.keys()
            for env_index, last in theirs.last_observation.items():
                np.testing.assert_allclose(ours.last_observation[env_index], last, atol=1e-5)
            played.append(theirs)
    return played


@pytest.mark.parametrize("env_id", sorted(SAME_TASKS))
def test_the_same_task_step_for_step(env_id, monkeypatch):
    # Episodes are short, because contacts amplify rounding errors without limit.
    played = assert_same_steps(env_id, 30, 300, monkeypatch)
    assert sum(len(step.last_observation) for step in played) >= 10


def test_a_fall_on_the_last_step_is_still_a_termination(monkeypatch):
    played = assert_same_steps("InvertedPendulum-v5", 3, 100, monkeypatch)
    assert any((step.terminated & step.truncated).any() for step in played)


@pytest.mark.parametrize("env_id", sorted(SAME_TASKS))
def test_episodes_start_from_the_same_distribution(env_id):
    starts = []
    for backend in ("envpool", "gymnasium"):
        with simulate(env_id, backend, num_envs=1, max_episode_steps=1) as simulator:
            simulator.reset(np.zeros(1, int))
            actions = simulator.actions.sample(1, None, np.random.default_rng(0))
            starts.append([simulator.step(actions).observation[0][0].copy() for _ in range(500)])
    assert stats.ks_2samp(*starts).pvalue.min() > 1e-4


def test_each_copy_has_the_stream_of_its_own_seed():
    with simulate("Hopper-v5", "envpool") as pool:
        first = pool.reset(np.array([0, 2**31 - 1])).observation[0].copy()
        second = pool.reset(np.array([2**31 - 1, 1])).observation[0]
    np.testing.assert_array_equal(first[1], second[0])
    assert len(np.unique([*first, *second], axis=0)) == 3


@pytest.mark.parametrize(
    ("env_id", "steps", "args", "expected"),
    [
        ("Hopper-v5", 10**6, {}, "envpool"),
        ("Hopper-v5", 1000, {}, "gymnasium"),
        ("Hopper-v5", 10**6, {"healthy_reward": 2.0}, "gymnasium"),
        ("Ant-v5", 10**6, {}, "gymnasium"),
    ],
)
def test_the_automatic_choice(env_id, steps, args, expected):
    assert Environment.find(env_id, args, expected_steps=steps).backend == expected


def test_what_envpool_cannot_honour_is_refused():
    with pytest.raises(InputError, match="no arguments"):
        simulate("Hopper-v5", "envpool", healthy_reward=2.0)
    with pytest.raises(InputError, match="no equivalent of Taxi-v4"):
        simulate("Taxi-v4", "envpool")


@pytest.mark.parametrize("wrap", [lambda pool: pool, gym.vector.VectorWrapper, gym.Wrapper])
def test_a_factorys_own_pool_is_refused_because_it_takes_no_seed(wrap):
    with pytest.raises(InputError, match=r"ignores the seed.*--backend envpool"):
        Environment.find(lambda: wrap(envpool.make_gymnasium("CartPole-v1", num_envs=2)))
