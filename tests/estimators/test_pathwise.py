import jax
import jax.numpy as jnp
import numpy as np

from steadygrad.estimators.pathwise import Prediction, weighted_error


def test_a_value_with_a_large_predicted_error_still_learns_the_mean_and_moves_less():
    # One row in ten falls, so the mean is 0.9 and the median is 1.
    goal = jnp.array(([0.0] + [1.0] * 9) * 2)
    predicted = jnp.repeat(jnp.array([0.1, 0.9]), 10)

    def gradients(value):
        by_row = jax.grad(lambda v: weighted_error(Prediction(v, predicted), goal).sum())
        return by_row(jnp.full(20, value)).reshape(2, 10).sum(1)

    np.testing.assert_allclose(gradients(0.9), 0, atol=1e-5)
    certain, uncertain = gradients(1.0)
    assert certain > 3 * uncertain > 0


def test_the_prediction_learns_the_size_of_the_error():
    goal, value = jnp.array([-1.0, 3.0]), jnp.zeros(2)
    gradient = jax.grad(lambda d: weighted_error(Prediction(value, jnp.full(2, d)), goal).sum())
    assert gradient(1.9) < 0 < gradient(2.1)
