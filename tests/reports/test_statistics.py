import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from steadygrad.reports.statistics import Summary, holm, welch

TRIALS = 2000
TOLERANCE = 4 * np.sqrt(0.95 * 0.05 / TRIALS)


def test_intervals_cover_the_truth_where_the_normal_quantile_does_not():
    summaries = [
        Summary.from_values(row) for row in np.random.default_rng(0).normal(size=(TRIALS, 3))
    ]
    coverage = np.mean([s.ci[0] < 0 < s.ci[1] for s in summaries])
    known_wrong = np.mean([abs(s.mean) < 1.96 * s.sd / np.sqrt(3) for s in summaries])
    assert coverage == pytest.approx(0.95, abs=TOLERANCE)
    assert known_wrong < 0.95 - TOLERANCE


def test_welch_agrees_with_scipy():
    a, b = [3.0, 9.0, 4.0, 12.0], [1.0, 2.0, 2.5]
    gap, expected = (
        welch(Summary.from_values(a), Summary.from_values(b)),
        stats.ttest_ind(a, b, equal_var=False),
    )
    assert gap.p == pytest.approx(expected.pvalue)
    assert gap.ci == pytest.approx(tuple(expected.confidence_interval()))


def test_the_suggested_seeds_find_the_gap_four_times_in_five():
    needed = welch(Summary(3, 1.0, 1.0), Summary(3, 0.0, 1.0)).seeds_needed
    a, b = np.random.default_rng(0).normal(size=(2, TRIALS, needed))
    found = [
        welch(Summary.from_values(x + 1), Summary.from_values(y)).ci[0] > 0
        for x, y in zip(a, b, strict=True)
    ]
    assert needed == 17
    assert np.mean(found) == pytest.approx(0.8, abs=4 * np.sqrt(0.8 * 0.2 / TRIALS))


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


scores = st.lists(st.integers(-500, 500).map(float), min_size=2, max_size=8)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(scores, scores, st.sampled_from([2.0**-200, 1.0, 2.0**200]))
def test_p_ignores_the_order_of_arms_and_the_scale_of_returns(a, b, scale):
    gap = welch(Summary.from_values(a), Summary.from_values(b))
    swapped = welch(
        Summary.from_values([x * scale for x in b]), Summary.from_values([x * scale for x in a])
    )
    assert swapped.p == pytest.approx(gap.p)
    assert gap.ci[0] <= gap.difference <= gap.ci[1]
