from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from steadygrad.batches import Samples, map_steps
from steadygrad.randomness import as_key, key_table, shuffle, split, symmetric_uniform

quick = settings(max_examples=25, deadline=None, derandomize=True)
KEY = as_key(key_table(0)[0])
shuffled = jax.jit(lambda key, count: shuffle(key, jnp.arange(700), count))


@quick
@given(st.integers(1, 700), st.integers(0, 99))
def test_a_shuffle_is_a_permutation(count, seed):
    order = np.array(shuffled(as_key(key_table(seed)[0]), count))[:count]
    assert_array_equal(np.sort(order), np.arange(count))


def test_a_shuffle_sends_a_row_anywhere_and_parts_neighbours():
    orders = np.array(jax.vmap(lambda key: shuffle(key, jnp.arange(12), 12))(split(KEY, 3000)))
    rotations = (np.arange(12) + np.random.default_rng(0).integers(12, size=(3000, 1))) % 12

    def fair(orders):
        gap = (orders[:, 1] - orders[:, 0]) % 12 - 1
        counts = np.bincount(orders[:, 0]), np.bincount(gap, minlength=11)
        return all(stats.chisquare(count).pvalue > 1e-3 for count in counts)

    assert fair(orders) and not fair(rotations)


def test_hashed_keys_and_weights_look_random():
    keys = np.array(jax.random.key_data(jax.vmap(lambda key: split(key, 100))(split(KEY, 100))))
    assert len(np.unique(keys.reshape(-1, 2), axis=0)) == 10_000
    draws = np.array(symmetric_uniform(KEY, (10_000,)))
    assert stats.kstest(draws, "uniform", (-1, 2)).pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / np.sqrt(len(draws))


def rollout_of(valid, padded=True):
    return SimpleNamespace(reward=jnp.zeros(valid.shape), valid=valid, padded=padded)


@jax.jit
def minibatch_tallies(valid):
    samples = Samples.from_rollout(rollout_of(valid), jnp.arange(valid.size).reshape(valid.shape))
    order = samples.shuffled(KEY)
    tally = lambda rows, keep: jnp.zeros(valid.size).at[rows].add(keep)  # noqa: E731
    return jnp.stack([order.part(i, 3).accumulate(tally) for i in range(3)])


@quick
@given(st.lists(st.integers(0, 300), min_size=4, max_size=4))
def test_minibatches_cover_each_valid_step_once(lengths):
    valid = np.arange(300)[:, None] < np.array(lengths)
    tallies = np.array(minibatch_tallies(valid))
    assert_array_equal(tallies.sum(0), valid.ravel())
    assert np.ptp(tallies.sum(1)) <= 1


@pytest.mark.parametrize("padded", [False, True])
def test_mapping_in_blocks_equals_mapping_at_once(padded):
    rows = np.random.default_rng(0).normal(size=(131, 5, 2)).astype(np.float32)
    valid = np.arange(131)[:, None] < (
        np.array([131, 1, 60, 7, 130]) if padded else np.full(5, 131)
    )
    rollout = rollout_of(jnp.asarray(valid), padded)
    mapped = map_steps(rollout, lambda x: 2 * x + 1, jnp.asarray(rows))
    assert_allclose(mapped, (2 * rows + 1) * valid[..., None], atol=1e-6)
    mean = Samples.from_rollout(rollout, jnp.asarray(rows)).mean(lambda x: x[:, 0])
    assert_allclose(mean, rows[valid][:, 0].mean(), atol=1e-6)
