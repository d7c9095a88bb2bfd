import doctest

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import steadygrad as sg
from steadygrad.commands import compute

quick = settings(max_examples=40, deadline=None, derandomize=True)
numbers, fractions = st.floats(-100, 100), st.floats(0, 1)
steps = st.lists(st.tuples(numbers, numbers, numbers, st.booleans(), st.booleans()), min_size=1)


def test_the_examples_in_the_docstrings():
    outcome = doctest.testmod(compute)
    assert (outcome.failed, outcome.attempted) == (0, 3)


def test_the_batch_mean_and_standardising():
    assert_allclose(sg.compute_advantages([2, 4, 9], normalize=False), [-3, -1, 4])
    assert_allclose(sg.compute_advantages([2, 4, 9]), [-1.019, -0.340, 1.359], atol=5e-4)
    assert_allclose(sg.compute_advantages([2, 4, 9], [1, 1, 1], normalize=False), [1, 3, 8])


def test_equal_returns_standardise_to_zero():
    assert_allclose(sg.compute_advantages([0.1] * 7), 0, atol=1e-9)


def test_returns():
    assert_allclose(sg.compute_returns([1, 0, 0, -1], 0.9), [0.271, -0.81, -0.9, -1])
    restarted = sg.compute_returns([1, 0, 0, -1], 0.9, reset_at_reward=True)
    assert_allclose(restarted, [1, -0.81, -0.9, -1])
    assert_allclose(sg.compute_returns(np.array([0, 0, 1]), 0.9), [0.81, 0.9, 1])
    assert_allclose(
        sg.compute_returns([[1, 2], [1, 2]], 1, dones=[[1, 0], [0, 0]]), [[1, 4], [1, 2]]
    )
    assert sg.compute_returns([]).shape == (0,)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(1, 0, [-0.0625, -0.25, -1]), (0, 1, [0.0625, 0.25, 1]), (1, 1, [-0.0625, -0.25, -1])],
)
def test_only_a_truncation_bootstraps(terminated, truncated, expected):
    flags = [0, 0, terminated], [0, 0, truncated]
    assert_allclose(sg.compute_gae([1, 1, 1], [2, 2, 2], [2, 2, 4], *flags, 0.5, 0.5), expected)


def test_the_sum_stops_at_a_truncation():
    zeros = [0, 0, 0]
    assert_allclose(sg.compute_gae([1, 1, 100], zeros, zeros, zeros, [0, 1, 0], 1, 1), [2, 1, 100])


@quick
@given(steps, fractions)
def test_gae_at_lambda_0_is_the_td_error(rows, gamma):
    rewards, values, next_values, terminated, truncated = map(np.array, zip(*rows, strict=True))
    advantages = sg.compute_gae(rewards, values, next_values, terminated, truncated, gamma, 0)
    assert_allclose(advantages, rewards + gamma * next_values * ~terminated - values, atol=1e-9)


@quick
@given(steps, fractions)
def test_gae_at_lambda_1_is_the_return_less_the_value(rows, gamma):
    rewards, values, _, ended, _ = map(np.array, zip(*rows, strict=True))
    ended[-1] = True
    advantages = sg.compute_gae(rewards, values, np.roll(values, -1), ended, 0 * ended, gamma, 1)
    assert_allclose(advantages, sg.compute_returns(rewards, gamma, dones=ended) - values, atol=1e-9)


def test_sums_carry_from_block_to_block_unless_an_episode_ends_there():
    rewards, values = np.random.default_rng(0).normal(size=(2, 2 * compute.BLOCK + 5, 2))
    never, cut = np.zeros((2, *rewards.shape), bool)
    cut[compute.BLOCK - 1] = True

    def filtered(x, discount):
        return lfilter([1], [1, -discount], x[::-1], axis=0)[::-1]

    assert_allclose(sg.compute_returns(rewards, 0.999), filtered(rewards, 0.999), atol=1e-9)
    deltas = np.split(rewards - 0.1 * values, [compute.BLOCK])
    expected = np.concatenate([filtered(part, 0.9) for part in deltas])
    advantages = sg.compute_gae(rewards, values, values, never, cut, gamma=0.9, lam=1)
    assert_allclose(advantages, expected, atol=1e-9)


def test_results_are_doubles_and_jax_is_left_alone():
    returns = sg.compute_returns([1e9, 1], gamma=1)
    assert isinstance(returns, np.ndarray) and returns[0] == 1e9 + 1
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.compute_returns([1, np.nan]), "at step 1"),
        (lambda: sg.compute_returns([1], gamma=2), "gamma"),
        (lambda: sg.compute_returns([[1], [1, 2]]), "equal length"),
        (lambda: sg.compute_returns(3), "sequence"),
        (lambda: sg.compute_advantages([1, 2], [[1], [2]]), r"values has shape \(2, 1\)"),
        (lambda: sg.compute_gae([1], [1], [1], [0.5], [0]), "terminated"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(sg.InputError, match=message):
        call()
