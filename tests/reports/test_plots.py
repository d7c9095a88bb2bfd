import pytest

from steadygrad.reports.comparison import Comparison


@pytest.fixture
def scores_axes(scored):
    """The plot of the scores of `ppo` with each of these settings, the first scoring lowest."""

    def make(*settings):
        histories = [
            history
            for i, own in enumerate(settings)
            for history in scored(f"k{i}", [i, i + 1], recipe={"name": "ppo", **own})
        ]
        return Comparison.from_histories(histories).plot().axes[1]

    return make


@pytest.mark.parametrize(
    ("values", "places", "scale"),
    [
        ([1e-2, 1e-4, 1e-3], [1e-2, 1e-4, 1e-3], "log"),
        ([[1e-4, 0.0], [1e-3, 0.0], 1e-2], [1e-4, 1e-3, 1e-2], "log"),
        ([2, 3, 4], [2, 3, 4], "linear"),
        ([0.0, 1e-3, 1e-2], [0, 1e-3, 1e-2], "symlog"),
        ([0.9, 0.99, 0.999], [0.9, 0.99, 0.999], "logit"),
    ],
)
def test_a_sweep_is_score_against_its_setting(scores_axes, values, places, scale):
    axes = scores_axes(*({"x": value, "epochs": 3} for value in values))
    assert (axes.get_xlabel(), axes.get_xscale()) == ("x", scale)
    assert axes.lines[0].get_xydata().tolist() == sorted([x, i + 0.5] for i, x in enumerate(places))


def test_a_sweep_of_words_names_them_and_a_default_of_unknown_value_is_a_level(scores_axes):
    words = scores_axes({}, {"hidden": [64, 64]}, {"hidden": []})
    assert [tick.get_text() for tick in words.get_xticklabels()] == ["default", "64x64", "none"]
    (level,) = scores_axes({}, {"lr": 0.1}, {"lr": 0.2}).texts
    assert (level.get_text(), level.xy[1]) == ("k0", 0.5)


@pytest.mark.parametrize(
    "other", [{"lr": 0.2, "clip": 0.1}, {"lr": 0.2, "name": "a2c"}, {"lr": 0.1}]
)
def test_other_recipes_are_no_sweep(scores_axes, other):
    assert not len(scores_axes({"lr": 0.1}, other).get_xticks())


def test_many_recipes_are_listed_by_rank(scores_axes):
    axes = scores_axes(*({"lr": i, "clip": i} for i in range(20)))
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [f"k{19 - i}" for i in range(20)]


@pytest.mark.parametrize(("seeds", "lines", "bands"), [(3, 4, 0), (10, 1, 1)])
def test_few_seeds_are_each_drawn_and_many_get_a_band(recipe, seeds, lines, bands):
    curves = Comparison.from_histories(recipe("a", range(seeds))).plot().axes[0]
    assert (len(curves.lines), len(curves.collections)) == (lines, bands)


def test_a_search_plots_each_trial_against_each_setting(scored, tmp_path):
    pytest.importorskip("optuna")
    from steadygrad.commands.tune.result import Tuning
    from steadygrad.commands.tune.search import Trial
    from steadygrad.commands.tune.search_space import Choice, Range

    space = {"lr": Range(1e-4, 1e-2, False, 0.0), "hidden": Choice(("32", "64x64"))}
    trials = [
        Trial(1, {"lr": "0.001..0", "hidden": "64x64"}, scores=[(9, 0)]),
        Trial(2, {"lr": "0.01..0", "hidden": "32"}, "pruned", [(2, 0)]),
        Trial(3, {"lr": "0.005..0", "hidden": "32"}, "failed"),
    ]
    fresh = Comparison.from_histories(scored("tuned", [8, 9]) + scored("defaults", [1, 2]))
    tuning = Tuning("ppo:lr=0.001", "ppo", trials, space, "score", fresh, tmp_path, None)
    lr, hidden, *_ = tuning.plot().axes
    drawn = {line.get_label(): line.get_xydata().tolist() for line in lr.lines}
    assert drawn == {"pruned": [[0.01, 2]], "complete": [], "best": [[0.001, 9]]}
    assert (lr.get_xscale(), hidden.lines[-1].get_xydata().tolist()) == ("log", [[1, 9]])
    assert "data:image/png" in tuning._repr_html_() and "tuned is the best recipe" in str(tuning)
