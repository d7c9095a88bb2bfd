import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from steadygrad.policies import actions
from steadygrad.policies.agent import Actor
from steadygrad.policies.layers import Convolution, Dense
from steadygrad.policies.networks import Convolutions
from steadygrad.policies.normalizers import Count, Moments
from steadygrad.randomness import as_key, key_table
from steadygrad.spaces.layout import Layout
from steadygrad.spaces.task import Task

KEY = as_key(key_table(0)[0])
update = jax.jit(Moments.update)


def distribution(space, outputs, mask=None, std=0.5):
    task = Task(Layout.from_space(Discrete(2), "observation"), Layout.from_space(space, "action"))
    actor = Actor(None, jnp.full(task.dimensions, np.log(std)), task)
    return task, actor.distribution(jnp.asarray(outputs, jnp.float32), mask)


def test_a_mixed_distribution_agrees_with_scipy_and_with_its_samples():
    space, count = Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 3])]), 20_000
    tables = [0.2, 0.8], [0.5, 0.3, 0.2]
    task, p = distribution(space, np.tile([0.1, -0.4, *np.log(np.concatenate(tables))], (count, 1)))
    _, q = distribution(space, np.zeros((count, 7)), std=0.7)
    action = actions.sample(task, p, actions.draw_noise(task, KEY, count))

    expected = stats.norm([0.1, -0.4], 0.5).logpdf(action.continuous).sum(1)
    expected += sum(np.log(table)[action.discrete[:, i]] for i, table in enumerate(tables))
    assert_allclose(p.log_prob(action), expected, atol=1e-4)

    def agrees(exact, draws):
        return abs(exact - draws.mean()) < 4 * draws.std() / np.sqrt(count)

    log_ratio = p.log_prob(action) - q.log_prob(action)
    assert agrees(p.entropy()[0], -expected) and agrees(p.kl(q)[0], log_ratio)
    assert not agrees(q.kl(p)[0], log_ratio)


def test_one_legal_action_of_1400_is_certain():
    mask = np.arange(1400)[None] == 77

    def measures(logits):
        task, policy = distribution(Discrete(1400), logits, mask)
        action = actions.sample(task, policy, actions.draw_noise(task, KEY, 1))
        return (policy.log_prob(action) + policy.entropy() + policy.kl(policy)).sum(), action

    (total, action), gradient = jax.value_and_grad(measures, has_aux=True)(jnp.ones((1, 1400)))
    assert total == 0 and action.discrete.item() == 77 and np.isfinite(gradient).all()


@pytest.mark.parametrize("shape", [(3, 16), (16, 16), (16, 2), (16, 8), (8, 16)])
@pytest.mark.parametrize("rows", [1, 9])
def test_each_fast_path_of_a_dense_layer_is_a_matrix_product(shape, rows):
    layer, x = Dense(*shape, 1.0, KEY), jax.random.normal(KEY, (rows, shape[0]))

    def gradients(apply):
        return jax.jit(jax.grad(lambda *args: jnp.sin(apply(*args)).sum(), (0, 1)))(layer, x)

    ours, plain = gradients(Dense.__call__), gradients(lambda d, x: x @ d.weight + d.bias[None])
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), ours, plain)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (4, 3)])
@pytest.mark.parametrize("width", [9, 12])
def test_a_convolution_has_jaxs_own_gradient(side, stride, width):
    layer, x = Convolution(2, 3, side, stride, KEY), jax.random.normal(KEY, (5, 11, width, 2))

    def plain(layer, x):
        layout = "NHWC", "HWIO", "NHWC"
        y = jax.lax.conv_general_dilated(
            x, layer.weight, (stride,) * 2, "VALID", None, None, layout
        )
        return y + layer.bias[None, None, None]

    def gradients(apply):
        return jax.jit(jax.grad(lambda *args: jnp.sin(apply(*args)).sum(), (0, 1)))(layer, x)

    ours, theirs = gradients(Convolution.__call__), gradients(plain)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), ours, theirs)


def test_a_large_batch_of_images_is_seen_as_each_would_be_alone():
    encoders = Convolutions((84, 84, 4), KEY, padded=True)
    images = np.random.default_rng(0).integers(256, size=(11, 84, 84, 4), dtype=np.uint8)
    see = jax.jit(lambda images: encoders(images))
    assert_allclose(see(images), np.vstack([see(image[None]) for image in images]), atol=1e-4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([(0, 1), (1000, 1), (0, 1e-9), (-3e8, 1e7)]))
def test_running_moments_equal_those_of_all_the_rows(seed, scale):
    rng, moments = np.random.default_rng(seed), Moments.empty(2)
    rows = rng.normal(*scale, size=(5, 30, 2)).astype(np.float32)
    valid = rng.random((5, 30)) < rng.random((5, 1)) + 0.1
    for batch in zip(rows, valid, strict=True):
        moments = update(moments, *batch)
    assert_allclose(moments.mean, rows[valid].mean(0, dtype=float), atol=1e-3 * scale[1])
    assert_allclose(moments.variance, rows[valid].var(0, dtype=float), rtol=1e-3)


def test_a_constant_feature_becomes_zero():
    rows, valid = jnp.full((7, 1), 5.1), jnp.ones(7, bool)
    moments = update(update(Moments.empty(1), rows, valid), rows, valid)
    assert moments.standardize(rows).tolist() == [[0]] * 7


def test_counts_stay_exact_past_32_bits():
    count = Count.from_int(2**33 - 1).plus(1)
    assert count.reached(Count.from_int(2**33)) and not count.reached(Count.from_int(2**33 + 1))
    old = Moments(Count.from_int(2**32), jnp.zeros(1), jnp.ones(1))
    new = update(old, jnp.full((1024, 1), 2.0**22), jnp.ones(1024, bool))
    assert_allclose(new.mean, 1, rtol=1e-5)
