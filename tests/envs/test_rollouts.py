"""Every back end gives the same rollout for the same environment."""

from functools import partial

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from learning_envs import Steps, picture, seventy
from numpy.testing import assert_allclose, assert_array_equal
from support import first_rollout
from toy_envs import Counter

import steadygrad as sg
from steadygrad.envs.environment import Environment


def vector(mode):
    return gym.vector.SyncVectorEnv([partial(Counter, truncate=True)] * 2, autoreset_mode=mode)


THREE_STEPS_THEN_TRUNCATED = {
    "compiled": partial(Steps, length=99, limit=3),
    "host": partial(Counter, truncate=True),
    **{mode.name: partial(vector, mode) for mode in gym.vector.AutoresetMode},
}


def transitions(rollout, env_index):
    seen = rollout.observation[0][..., 0]
    following = rollout.following(jnp.asarray(seen), rollout.last_observation[0][:, 0])
    rows = np.stack([seen, following, rollout.truncated, rollout.age], axis=-1)
    return rows[rollout.valid[:, env_index], env_index].tolist()


@pytest.mark.parametrize("horizon", [6, 8])
@pytest.mark.parametrize("kind", THREE_STEPS_THEN_TRUNCATED)
def test_each_step_is_followed_by_its_real_next_observation(kind, horizon):
    rollout = first_rollout(
        THREE_STEPS_THEN_TRUNCATED[kind], f"a2c:envs=2,horizon={horizon},hidden=8"
    )
    real_steps = horizon - (horizon // 4 if kind == "NEXT_STEP" else 0)
    expected = [[0, 1, 0, 0], [1, 2, 0, 1], [2, 3, 1, 2]] * 3
    assert transitions(rollout, 0) == transitions(rollout, 1) == expected[:real_steps]


@pytest.mark.parametrize("kind", THREE_STEPS_THEN_TRUNCATED)
def test_a_batch_of_episodes_has_one_in_each_column(kind):
    rollout = first_rollout(THREE_STEPS_THEN_TRUNCATED[kind], "reinforce:batch_episodes=5,hidden=8")
    assert rollout.reward.shape[1] == 5
    for env_index in range(5):
        assert transitions(rollout, env_index) == [[0, 1, 0, 0], [1, 2, 0, 1], [2, 3, 1, 2]]


def test_seeds_share_no_environment_stream():
    for backend in ("compiled", "gymnasium"):
        starts = [
            first_rollout("CartPole-v1", "a2c:envs=4,horizon=8,hidden=8", backend, seed).observation
            for seed in (0, 1)
        ]
        assert len(np.unique(np.concatenate([start[0][0] for start in starts]), axis=0)) == 8


def test_the_stored_action_is_the_unclipped_sample():
    rollout = first_rollout(seventy, "a2c:envs=16,horizon=16,hidden=8,init_std=2")
    assert np.abs(rollout.action.continuous[..., 0]).max() > 1
    assert_allclose(rollout.policy.noise(rollout.action).std(), 1, atol=4 / np.sqrt(2 * 768))


def test_pixels_stay_bytes_and_are_stored_once():
    rollout = first_rollout(picture, "ppo:envs=2,horizon=8,hidden=8")
    assert rollout.observation[0].dtype == np.uint8
    assert_array_equal(rollout.last_observation[0].shape, (2, 12, 12, 3))


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("observe", lambda self, state: jnp.zeros(2), r"observation has shape \(2,\)"),
        ("step", lambda self, s, a, key: (s, jnp.zeros(2), False), "reward must be one number"),
        ("step", lambda self, s, a, key: (s[0], 1.0, False), "state of shape"),
        ("step", lambda self, s, a, key: (s, 1.0 if a else 0.0, False), "cannot be compiled"),
        ("action_mask", lambda self, state: jnp.ones(3, bool), "action mask has shape"),
    ],
)
def test_a_faulty_compiled_environment_is_refused(method, replacement, message):
    with pytest.raises(sg.InputError, match=message):
        Environment.find(type("Faulty", (Steps,), {method: replacement}))
