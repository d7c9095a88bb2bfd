import jax
import jax.numpy as jnp
import numpy as np

from steadygrad.estimators.pathwise import Guess, weighted_error


def test_a_doubted_value_still_learns_the_mean_and_moves_less():
    # One row in ten falls, so the mean is 0.9 and the median is 1.
    goal = jnp.array(([0.0] + [1.0] * 9) * 2)
    doubt = jnp.repeat(jnp.array([0.1, 0.9]), 10)

    def slopes(value):
        by_row = jax.grad(lambda v: weighted_error(Guess(v, doubt), goal).sum())
        return by_row(jnp.full(20, value)).reshape(2, 10).sum(1)

    np.testing.assert_allclose(slopes(0.9), 0, atol=1e-5)
    trusted, doubted = slopes(1.0)
    assert trusted > 3 * doubted > 0


def test_the_doubt_learns_the_size_of_the_error():
    goal, value = jnp.array([-1.0, 3.0]), jnp.zeros(2)
    gradient_of = jax.grad(lambda d: weighted_error(Guess(value, jnp.full(2, d)), goal).sum())
    assert gradient_of(1.9) < 0 < gradient_of(2.1)
