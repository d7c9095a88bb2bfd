import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text

from steadygrad.errors import RunError
from steadygrad.reports.comparison import Comparison


def test_the_seed_is_the_unit(recipe):
    (row,) = Comparison.from_histories(recipe("ppo", [0, 100, 200], budget=1000)).to_json()["rows"]
    assert (row["name"], row["n"], row["mean"], row["sd"]) == ("ppo", 3, 100, 100)
    assert row["ci"] == pytest.approx([100 - 248.41, 100 + 248.41], abs=0.01)
    assert row["per_seed"] == [0, 100, 200]
    assert (row["steps"], row["episodes"]) == (10_000, 1000)


def test_one_seed_has_no_interval_and_wins_nothing(recipe):
    comparison = Comparison.from_histories(recipe("a", [500]) + recipe("b", [0]))
    assert (comparison.rows[0].sd, comparison.rows[0].ci) == (None, None)
    assert "nothing is concluded about a and b" in comparison.verdict


def test_overlapping_seeds_cannot_be_told_apart(recipe):
    verdict = Comparison.from_histories(
        recipe("a", [100, 200, 300]) + recipe("b", [150, 250, 350])
    ).verdict
    assert verdict == (
        "b has the highest final return, 250.0, but does not clearly beat a. "
        "To settle it, run about 79 seeds."
    )


def test_faster_learners_win_on_area_though_all_end_at_500(history):
    def learner(label, seed, slow_episodes):
        return history(label, seed, np.where(np.arange(100) < slow_episodes + seed, 20, 500))

    delays = {"none": 60, "mean": 20, "value": 20}
    comparison = Comparison.from_histories(
        [learner(k, s, v) for k, v in delays.items() for s in range(5)]
    )
    assert comparison.verdict == (
        "mean, value and none tie at a final return of 500.0. "
        "By AUC, mean and value learn faster than none."
    )
    assert [row[0] for row in comparison.table().rows] == ["mean", "value", "none"]
    assert [row.name for row in comparison.rows] == list(delays)
    assert comparison.to_json()["differences"][0]["difference"] == pytest.approx(0.4 * 480)


def test_many_recipes_keep_the_verdict_short(recipe):
    verdict = Comparison.from_histories(
        [h for i in range(20) for h in recipe(f"ppo:k={i}", [i, i + 0.01, i + 0.02])]
    ).verdict
    assert (
        verdict
        == "k=19 is the best recipe: its final return of 19.0 clearly beats 19 other recipes."
    )


@pytest.mark.parametrize(("seeds", "finding"), [(2, "suggestive"), (5, "clear")])
def test_no_variance_is_not_certainty(recipe, seeds, finding):
    comparison = Comparison.from_histories(recipe("a", [500] * seeds) + recipe("b", [9] * seeds))
    assert {pair.finding for pair in comparison.differences} == {finding}
    assert ("clearly beats b" in comparison.verdict) == (finding == "clear")


def test_equal_recipes_rarely_get_a_winner_though_single_intervals_often_give_one(recipe):
    trials = [
        Comparison.from_histories(
            [h for i, row in enumerate(levels) for h in recipe(str(i), row, budget=1)]
        )
        for levels in np.random.default_rng(0).normal(size=(150, 5, 5))
    ]
    assert np.mean([bool(re.search("beats (?!none)", t.verdict)) for t in trials]) < 0.08
    assert np.mean([any(d.gap.ci[0] > 0 for d in trial.differences) for trial in trials]) > 0.15


@pytest.mark.parametrize("budget", [7, 150, 1000])
def test_area_is_the_mean_return_over_a_budget_of_episodes(history, budget):
    returns = np.random.default_rng(0).normal(size=budget)
    (row,) = Comparison.from_histories([history("a", 0, returns, budget)]).rows
    assert row.auc.mean == pytest.approx(returns.mean())


def test_a_straight_line_has_no_wobble(history):
    line, zigzag = history("a", 0, np.arange(100)), history("b", 0, [0, 10] * 50)
    assert [r.wobble for r in Comparison.from_histories([line, zigzag]).rows] == pytest.approx(
        [0, 10], abs=0.1
    )


@pytest.mark.parametrize(
    ("status", "returns", "final", "auc", "words"),
    [
        ("diverged", [20] * 10 + [500] * 40, 20, 212, "diverged"),
        ("diverged", [], 400, 400, "diverged"),
        ("failed", [], 400, 400, "failed"),
        ("finished", [20] * 10 + [500] * 40 + [np.nan], 20, 212, "diverged"),
        ("unfinished", [20] * 10 + [500] * 40, 500, 452, "provisional"),
        ("finished", [20] * 10 + [500] * 40, 500, 452, "no episode in the last tenth"),
    ],
)
def test_a_seed_that_stops_is_shown_and_counted(
    recipe, history, status, returns, final, auc, words
):
    comparison = Comparison.from_histories(
        [*recipe("a", [400, 450]), history("a", 2, returns, status=status)]
    )
    (row,) = comparison.rows
    assert (row.n, row.per_seed) == (3, [400, 450, final])
    assert row.mean == pytest.approx((850 + final) / 3)
    assert row.seeds[2].auc == pytest.approx(auc)
    assert "1 of 3 (seed 2)" in comparison.verdict
    assert words in comparison.verdict
    assert f"{final}.0*" in str(comparison)


def test_scores_rank_the_recipes_and_the_training_return_stays_beside_them(history):
    def seeds(label, level, score):
        return [history(label, seed, level + seed, score=score + seed) for seed in range(3)]

    histories = seeds("slow to show", 100, 900) + seeds("quick to show", 800, 850)
    comparison = Comparison.from_histories(histories)
    assert [(row.mean, row.final.mean) for row in comparison.rows] == [(901, 101), (851, 801)]
    assert comparison.verdict.startswith(
        "slow to show is the best recipe: its score of 901.0 clearly"
    )
    unscored = Comparison.from_histories([*histories, history("log", 0, 5)])
    assert unscored.rows[0].mean == 101 and "have no score" in unscored.verdict


def test_a_seed_that_diverges_in_the_last_tenth_does_not_keep_its_return(history):
    late = history("a", 1, [20] * 10 + [500] * 85, status="diverged")
    (row,) = Comparison.from_histories([history("a", 0, 400, score=450), late]).rows
    assert (row.metric, row.per_seed, row.seeds[1].final) == ("score", [450, 20], 20)


def test_a_curve_shows_only_what_was_measured(history):
    def seed(number, steps, returns):
        return replace(history("a", number, returns, 1000, "steps"), steps=np.array(steps))

    histories = [seed(0, [320, 640, 960], [1, 2, 6]), seed(1, [400, 500, 980], [3, 4, 8])]
    line, *each_seed = Comparison.from_histories(histories).plot().axes[0].lines
    assert line.get_xydata().tolist() == [[360, 2], [570, 3], [970, 7]]
    assert [own.get_ydata().tolist() for own in each_seed] == [[1, 2, 6], [3, 4, 8]]


def test_no_finished_episodes_give_nulls_and_still_a_report(history, tmp_path):
    comparison = Comparison.from_histories(
        [history("a", seed, [], 1000, "steps") for seed in range(2)]
    )
    assert len(comparison.save(tmp_path)) == 4
    (row,) = json.loads(json.dumps(comparison.to_json(), allow_nan=False))["rows"]
    assert (row["n"], row["mean"], row["per_seed"]) == (2, None, [None, None])
    assert "no finished episode" in comparison.verdict


@pytest.mark.parametrize(
    "other", [{"env": "B"}, {"budget": 200}, {"unit": "steps"}, {"eval_env": "B"}]
)
def test_unlike_runs_are_neither_pooled_nor_compared(recipe, other):
    comparison = Comparison.from_histories(
        recipe("a", [1, 2], env="A") + recipe("a", [8, 9], **{"env": "A"} | other)
    )
    assert len({row.name for row in comparison.rows}) == 2
    assert not comparison.differences
    assert "only if they share" in comparison.verdict
    assert len(comparison.plot().subfigs) == 2


def test_a_repeated_seed_is_no_new_evidence(recipe):
    comparison = Comparison.from_histories(recipe("a", [1, 2]) + recipe("a", [1, 5]))
    assert [(r.name, r.per_seed) for r in comparison.rows] == [("a", [1, 2]), ("a (run 2)", [5])]
    assert "counted once" in comparison.verdict


def test_saved_files_keep_hostile_labels_as_text(recipe, tmp_path):
    labels = ["<b>", r"$\nope$", "=1+1", "_x"]
    comparison = Comparison.from_histories(
        [h for name in labels for h in recipe(name, [1, 2], env="<i>$^$")]
    )
    files = comparison.save(tmp_path)
    assert sorted(files) == sorted(tmp_path.iterdir())
    assert comparison.to_json()["files"] == list(map(str, files))
    assert "report.html" in str(comparison)

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert not re.search(r'<b>|<i>|<script|(src|href)="(?!data:)', page)
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert [row["name"] for row in rows] == ["<b>", r"$\nope$", "'=1+1", "_x"]
    drawn = {text.get_text() for text in comparison.plot().findobj(Text)}
    assert {r"\$\nope\$  (2 seeds)", "_x  (2 seeds)"} <= drawn


def test_a_full_disk_leaves_the_earlier_report(recipe, tmp_path, monkeypatch):
    (tmp_path / "table.md").write_text("earlier")

    def room_for_two_files(descriptor):
        if len(list(tmp_path.glob(".*"))) > 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", room_for_two_files)
    with pytest.raises(RunError, match="No space"):
        Comparison.from_histories(recipe("a", [1])).save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.booleans(), st.integers(0, 2), st.lists(st.integers(0, 3), min_size=1, max_size=5)
        ),
        min_size=1,
        max_size=6,
    )
)
def test_a_verdict_claims_a_win_only_where_a_corrected_test_finds_one(scored, rows):
    comparison = Comparison.from_histories(
        [
            h
            for i, (learns, level, noise) in enumerate(rows)
            for h in scored(f"k{i}", np.add(noise, 20 * level), learns, budget=3)
        ]
    )
    clear = [{d.leader, d.trailer} for d in comparison.differences if d.finding == "clear"]
    for rival in re.findall(
        r"(?:beats|loses to|(?<!may )learns? faster than) (k\d)", comparison.verdict
    ):
        assert any(rival in pair for pair in clear)
    table = comparison.table()
    means = [row[2] for row in table.rows]
    assert means == sorted(means, reverse=True) and 0 < len(table.lead) < 400
