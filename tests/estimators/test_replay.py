from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from steadygrad.estimators.replay import Replay
from steadygrad.policies.normalizers import Count, Moments, Normalizers
from steadygrad.policies.observations import Inputs
from steadygrad.randomness import as_key, key_table
from steadygrad.rollout import Action, Rollout

TIME, COPIES, GAMMA, LOOKAHEAD = 6, 2, 0.5, 3
STEPS = TIME * COPIES
KEY = as_key(key_table(0)[0])
update = jax.jit(lambda replay, rollout: replay.add(rollout, LOOKAHEAD))
sample = jax.jit(lambda replay: replay.sample(KEY).rows)


def drawn(replay):
    return jax.device_get(sample(replay))


def numbered(rng, first):
    """A rollout whose observations count up from `first`, with episodes that end at random."""
    terminated, truncated = rng.random((2, TIME, COPIES)) < 0.2
    cut = truncated | (np.arange(TIME) == TIME - 1)[:, None]
    names = np.arange(first, first + 2 * STEPS, dtype=np.float32).reshape(2, TIME, COPIES, 1)
    rollout = Rollout(
        observation=Inputs(names[0], ()),
        mask=None,
        action=Action(-names[0], None),
        policy=None,
        reward=rng.normal(size=(TIME, COPIES)).astype(np.float32),
        terminated=terminated,
        truncated=truncated,
        valid=np.ones((TIME, COPIES), bool),
        age=None,
        last_observation=Inputs(names[1].reshape(STEPS, 1), ()),
        last_step=np.where(cut.ravel(), np.arange(STEPS), STEPS),
        padded=False,
        gamma=GAMMA,
        normalizers=Normalizers(None, None),
    )
    return jax.tree.map(jnp.asarray, rollout)


def by_walking(rollout):
    """Each step's reward, discount and later observation, by the name of its own."""
    rollout, expected = jax.device_get(rollout), {}
    names = rollout.observation.vector[..., 0]
    for start, env_index in np.ndindex(TIME, COPIES):
        reward, discount = 0, 1
        for t in range(start, start + LOOKAHEAD):
            reward += discount * rollout.reward[t, env_index]
            discount *= 0 if rollout.terminated[t, env_index] else GAMMA
            cut = rollout.truncated[t, env_index] or t == TIME - 1
            later = names[t, env_index] + (STEPS if cut else COPIES)
            if cut or not discount:
                break
        expected[names[start, env_index]] = reward, discount, later * bool(discount)
    return expected


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([9, 40]))
def test_targets_stop_at_the_end_of_an_episode_and_survive_wrapping_round(seed, size):
    rng, expected = np.random.default_rng(seed), {}
    replay = Replay.empty(numbered(rng, 0), size)
    for first in range(0, 400, 100):
        rollout = numbered(rng, first)
        replay, expected = update(replay, rollout), expected | by_walking(rollout)

    rows = drawn(replay)
    names, later = rows.observation.vector[:, 0], rows.later.vector[:, 0]
    assert (rows.acted == (names % 100 < STEPS)).all() and rows.acted.any()
    assert names.min() >= (300 if size == 9 else 100)
    found = np.stack([rows.reward, rows.discount, later * (rows.discount > 0)], axis=1)
    assert_allclose(found[rows.acted], [expected[name] for name in names[rows.acted]], atol=1e-6)
    assert_allclose(rows.action[rows.acted, 0], -names[rows.acted])


def test_old_steps_come_back_in_the_latest_units():
    def scaled(mean, deviation, reward_unit):
        def moments(mean, deviation):
            return Moments(Count.from_int(1), jnp.float32([mean]), jnp.float32([deviation]))

        return Normalizers(moments(mean, deviation), moments(0, reward_unit))

    rollout = replace(numbered(np.random.default_rng(0), 0), normalizers=scaled(1, 2, 3))
    replay = update(Replay.empty(rollout, 40), rollout)
    before = drawn(replay._replace(normalizers=scaled(1, 20, 3)))
    after = drawn(replay._replace(normalizers=scaled(21, 10, 6)))
    assert set((10 * before.observation.vector[:, 0]).round()) <= set(range(2 * STEPS))
    assert_allclose(after.observation.vector, 2 * before.observation.vector - 2, atol=1e-5)
    assert_allclose(after.reward, before.reward / 2, atol=1e-6)
    expected, name = by_walking(rollout), round(10 * before.observation.vector[before.acted][0, 0])
    assert_allclose(before.reward[before.acted][0], expected[name][0], rtol=1e-5)
