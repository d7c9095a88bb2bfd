"""Several environments: the statistics against rliable's, and the report that shows them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from steadygrad.errors import InputError
from steadygrad.reports.aggregate.statistics import (
    Bootstrap,
    improvement_p_value,
    interquartile_mean,
    percentile_interval,
    performance_profile,
    probability_of_improvement,
)
from steadygrad.reports.comparison import Comparison
from steadygrad.reports.tables import ResultsByEnv

# A line for each environment. rliable takes the transposes.
X = np.array(
    [
        [0.91, 0.85, 1.00, 0.62, 0.88, 0.79, 0.95],
        [0.42, 0.55, 0.31, 0.48, 0.60, 0.12, 0.50],
        [0.10, 0.00, 0.25, 0.18, 0.05, 0.33, 0.25],
        [0.77, 0.64, 0.70, 0.95, 0.20, 0.81, 0.58],
    ]
)
Y = np.array(
    [
        [0.70, 0.85, 0.40, 0.66, 0.73],
        [0.45, 0.20, 0.38, 0.57, 0.26],
        [0.00, 0.15, 0.25, 0.02, 0.08],
        [0.52, 0.66, 0.49, 0.35, 0.71],
    ]
)
THRESHOLDS = np.array([0, 0.25, 0.5, 0.75])

# Recorded from rliable 1.2.0 (Agarwal et al. 2021, Apache 2.0) with arch 7.2.0: aggregate_iqm and
# probability_of_improvement through get_interval_estimates, and create_performance_profile.
# Each is the estimate, its 95% interval and the number of resamples.
IQM_X = 0.53857143, (0.44714286, 0.61571429), 50_000
IQM_Y = 0.433, (0.352, 0.519), 50_000
IMPROVEMENT = 0.71428571, (0.56071429, 0.85357143), 5000
PROFILE_X = [0.96428571, 0.71428571, 0.53571429, 0.32142857]
PROFILE_X_BAND = [
    [0.89285714, 0.60714286, 0.42857143, 0.21428571],
    [1.0, 0.82142857, 0.64285714, 0.42857143],
]


def bootstrap(scores, seed=0, resamples=20_000):
    return Bootstrap.from_scores(
        list(map(np.array, scores)), np.random.default_rng(seed), resamples
    )


def agrees(replicates, recorded):
    """Whether the interval is within four standard errors of the difference of two percentiles."""
    value, interval, resamples = recorded
    assert replicates[0] == pytest.approx(value)
    one_draw = replicates.std() * np.sqrt(0.025 * 0.975) / stats.norm.pdf(1.96)
    error = one_draw * np.sqrt(1 / resamples + 1 / len(replicates))
    return np.allclose(percentile_interval(replicates), interval, rtol=0, atol=4 * error)


def test_estimates_and_intervals_agree_with_rliable():
    x, y = bootstrap(X), bootstrap(Y, seed=1)
    assert agrees(interquartile_mean(x), IQM_X) and agrees(interquartile_mean(y), IQM_Y)
    assert agrees(probability_of_improvement(x, y), IMPROVEMENT)
    profile = performance_profile(x, THRESHOLDS)
    assert profile[0] == pytest.approx(PROFILE_X)
    # A share of 28 runs moves in steps, and a percentile may fall on either side of one.
    assert percentile_interval(profile) == pytest.approx(np.array(PROFILE_X_BAND), abs=1.01 / 28)


def test_a_bootstrap_that_is_not_stratified_disagrees_with_rliable():
    assert not agrees(interquartile_mean(bootstrap([X.ravel()])), IQM_X)


def test_equal_recipes_seldom_differ_unless_pairs_of_runs_pass_for_independent():
    trials = np.random.default_rng(0).normal(size=(1000, 2, 3, 4))
    limit = 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(trials))
    assert 0.02 < np.mean([improvement_p_value(x, y) < 0.05 for x, y in trials]) < limit
    wins = np.mean(trials[:, 0, :, :, None] > trials[:, 1, :, None, :], axis=(1, 2, 3))
    assert np.mean(abs(wins - 0.5) > 1.96 * np.sqrt(0.25 / (3 * 4 * 4))) > limit


def test_on_one_environment_the_test_is_mann_and_whitneys():
    expected = stats.mannwhitneyu(X[2], Y[2], method="asymptotic").pvalue
    assert improvement_p_value(X[2:3], Y[2:3]) == pytest.approx(expected)


def test_an_environment_with_more_seeds_weighs_no_more():
    assert interquartile_mean(bootstrap([[0.0] * 2, [1.0] * 10]))[0] == pytest.approx(0.5)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 4), st.integers(1, 7), st.integers(1, 7), st.integers(0, 1000))
def test_each_resample_is_a_trimmed_mean_and_improvements_add_to_one(envs, n, m, seed):
    rng = np.random.default_rng(seed)
    x, y = (bootstrap(rng.integers(5, size=(envs, k)), seed + k, 3) for k in (n, m))
    scores, weights = x.pooled()
    drawn = [np.repeat(scores, np.rint(row * scores.size).astype(int)) for row in weights]
    assert interquartile_mean(x) == pytest.approx(stats.trim_mean(drawn, 0.25, axis=1), abs=1e-9)
    assert probability_of_improvement(x, y) + probability_of_improvement(y, x) == pytest.approx(1)


@pytest.fixture
def by_env(scored):
    """On A, random play is the zero. B has none, and ten times the returns."""
    on_a = scored("slow", [20, 30, 40, 50], env="A") + scored("<b>", [80, 90, 100, 110], env="A")
    on_b = scored("slow", [0, 100, 200, 300], env="B") + scored(
        "<b>", [700, 800, 900, 1000], env="B"
    )
    return {"A": on_a + scored("random", [5, 15], learns=False, env="A"), "B": on_b}


def test_a_report_on_several_environments_states_its_scale_and_ranks_the_recipes(by_env):
    comparison = Comparison.from_histories(by_env["A"] + by_env["B"])
    found = json.loads(json.dumps(comparison.to_json(), allow_nan=False))["aggregate"]
    assert [(s["zero"], s["one"]) for s in found["scales"]] == [(10, 110), (0, 1000)]
    assert {row["name"]: row["iqm"] for row in found["rows"]} == pytest.approx(
        {"slow": 0.2, "<b>": 0.85}
    )
    (pair,) = found["improvements"]
    assert (pair["leader"], pair["probability"], pair["finding"]) == ("<b>", 1, "clear")
    assert found["left_out"] == ["random"]
    assert found == Comparison.from_histories(by_env["A"] + by_env["B"]).to_json()["aggregate"]

    table = comparison.tables()[0]
    assert table.lead.endswith("highest interquartile mean, 0.850. Run against run, it beats slow.")
    assert [row[0] for row in table.rows] == ["<b>", "slow"]
    assert "0 is random play (on B, the lowest score of any seed)" in table.notes[0]


@pytest.mark.parametrize("scores", [[7], [7, 7]])
def test_one_seed_or_equal_scores_give_no_winner(scored, scores):
    histories = [h for env in "ABCDEFGH" for h in scored("a", scores, env=env)]
    histories += [h for env in "ABCDEFGH" for h in scored("b", [7] if scores[1:] else [1], env=env)]
    comparison = Comparison.from_histories(histories)
    assert "it cannot be told from b" in comparison.verdict.splitlines()[0]
    assert np.isfinite([row.iqm.value for row in comparison.aggregate.rows]).all()


def test_random_play_is_no_zero_where_it_beats_every_seed(scored):
    histories = [
        h for e in "AB" for h in scored("a", [1, 2], env=e) + scored("random", [8, 9], False, env=e)
    ]
    aggregate = Comparison.from_histories(histories).aggregate
    assert [(scale.zero, scale.one) for scale in aggregate.scales] == [(1, 9)] * 2
    assert [row.name for row in aggregate.ranked] == ["random", "a"]


def test_results_by_environment_save_and_show_their_aggregate(by_env, tmp_path):
    each = {env: Comparison.from_histories(histories) for env, histories in by_env.items()}
    for env, comparison in each.items():
        comparison.save(tmp_path / env)
    results = ResultsByEnv(each)
    assert results.to_json().keys() == {"each", "aggregate", "verdict", "files"}
    assert "interquartile" in str(results) and "data:image/png" in results._repr_html_()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "P(improvement)" in page and "<b>" not in page
    assert "Performance profile" in [axes.get_title("left") for axes in results.plot().axes]
    with pytest.raises(InputError, match="share no plot"):
        ResultsByEnv({"A": each["A"]}).plot()
