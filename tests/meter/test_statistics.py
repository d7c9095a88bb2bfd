import numpy as np
import pytest
from scipy import stats

from steadygrad.meter.statistics import GradientSums

TARGET = np.array([3.0, 0.0, 4.0])


def score(rng, bias=0.0, batches=64, reference_noise=0.0):
    """Of an estimator with skewed noise of variance 1 in each of three weights."""
    tally = GradientSums(1, 3, batches)
    for _ in range(batches):
        gradient = TARGET + rng.gamma(4, 0.5, (1, 3)) - 2 + [0, bias, 0]
        tally.add(gradient, TARGET + reference_noise * rng.standard_normal(3))
    return tally.scores(rng)[0]


@pytest.mark.parametrize("reference_noise", [0, 2])
def test_the_estimates_find_known_values(reference_noise):
    found = score(np.random.default_rng(0), 1.0, 5001, reference_noise)
    known = {"variance": 3, "bias2": 1, "mse": 4, "cosine": 5 / np.sqrt(29)}
    for name, truth in known.items():
        value, low, high = getattr(found, name)
        assert abs(value - truth) < high - low < 0.5 * truth


def test_false_alarms_and_intervals_keep_their_rates():
    rng, trials = np.random.default_rng(0), 300
    scores = [score(rng) for _ in range(trials)]
    assert sum(s.p_value <= 0.01 for s in scores) <= stats.binom.ppf(0.999, trials, 0.01)
    covered = sum(s.variance.low <= 3 <= s.variance.high for s in scores)
    assert covered >= stats.binom.ppf(0.001, trials, 0.95)


def test_the_detectable_bias_is_where_the_test_starts_to_fire():
    rng = np.random.default_rng(0)
    size = score(rng).detectable_bias
    assert all(score(rng, 2.5 * size).p_value <= 0.01 for _ in range(10))
    assert sum(score(rng, size / 3).p_value <= 0.01 for _ in range(10)) < 5


def test_rounding_in_a_noiseless_estimator_is_not_bias():
    tally = GradientSums(2, 3, 64)
    for _ in range(64):
        tally.add(np.outer([1 + 1e-6, 1.01], TARGET), TARGET)
    rounded, wrong = tally.scores(np.random.default_rng(0))
    assert wrong.p_value <= 0.01 < rounded.p_value


def test_memory_does_not_follow_the_number_of_batches():
    assert GradientSums(2, 100, 10**8).sums.nbytes == GradientSums(2, 100, 1000).sums.nbytes
