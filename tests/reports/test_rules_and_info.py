"""Rows that do not learn, numbers from `info`, the best policy's score, and held-out tasks."""

import csv
import json

import numpy as np
import pytest

from steadygrad.reports.comparison import Comparison

NOISE = np.array([-2, -1, 0, 1, 2])


def test_rules_are_judged_on_score_and_leave_the_areas_to_the_learners(scored):
    histories = scored("random", 20 + NOISE, learns=False) + scored("a", 100 + NOISE)
    histories += scored("b", 200 + NOISE) + scored("rule", 300 + NOISE, learns=False)
    comparison = Comparison.from_histories(histories)
    assert comparison.verdict == (
        "b is the best recipe: its score of 200.0 clearly beats a. "
        "It beats random, but loses to rule."
    )
    assert [(d.leader, d.trailer) for d in comparison.differences if d.metric == "auc"] == [
        ("b", "a")
    ]
    assert [row[0] for row in comparison.table().rows] == ["rule", "b", "a", "random"]
    random, *_ = rows = comparison.to_json()["rows"]
    assert [row["name"] for row in rows] == ["random", "a", "b", "rule"]
    assert (random["mean"], random["learns"], random["wobble"]) == (20, False, None)
    assert random["auc"]["mean"] is random["final"]["mean"] is None

    curves = comparison.plot().axes[0]
    assert {text.get_text(): text.xy[1] for text in curves.texts} == {"random": 20, "rule": 300}
    assert curves.get_ylim()[0] < 20 and curves.get_ylim()[1] > 300


def test_a_close_rule_gets_advice_and_no_claim(scored):
    histories = scored("a", 101 + NOISE) + scored("rule", 100 + NOISE, learns=False)
    verdict = Comparison.from_histories(histories).verdict
    assert verdict.endswith("It cannot be told from rule. To settle it, run about 41 seeds.")


def test_a_rule_does_not_change_how_a_diverged_seed_counts(scored, history):
    histories = [*scored("a", [400, 450]), history("a", 2, [90] * 50, status="diverged")]
    rows = Comparison.from_histories(histories + scored("random", [5, 6, 7], learns=False)).rows
    assert rows[0].per_seed == [400, 450, 90]


def test_a_score_is_not_tested_against_a_return_in_training(scored, recipe):
    histories = recipe("log", 100 + NOISE) + scored("random", NOISE, learns=False)
    comparison = Comparison.from_histories(histories)
    assert not comparison.differences and "not compared" in comparison.verdict
    assert [(row.metric, row.mean) for row in comparison.rows] == [("final", 100), ("score", 0)]


def test_info_success_and_best_reach_every_table(history, tmp_path):
    def seed(number, cost):
        info = {"cost": cost, "is_success": number / 2, "steps": 7.0, "=<b>": np.nan}
        return history("a", number, 1, score=5.0, best_score=8.0 + number, info=info)

    comparison = Comparison.from_histories(
        [seed(0, 1.0), seed(1, 4.0), history("b", 0, 1, score=0)]
    )
    expected = {"best": 8.5, "success": 0.25, "cost": 2.5, "info:steps": 7, "steps": 1000}
    table = comparison.table()
    assert expected.items() <= dict(zip(table.columns, table.rows[0], strict=True)).items()

    comparison.save(tmp_path)
    a, b = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert {key: float(a[key]) for key in expected} == expected
    assert a["'=<b>"] == b["cost"] == b["best"] == ""
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")

    a, b = json.loads(json.dumps(comparison.to_json(), allow_nan=False))["rows"]
    assert (a["best"]["per_seed"], a["success"]["mean"]) == ([8, 9], 0.25)
    assert a["info"]["cost"]["per_seed"] == [1, 4]
    assert (b["best"], b["success"], b["info"]) == (None, None, {})


@pytest.mark.parametrize("recipes", [1, 20])
def test_a_held_out_score_is_named_and_kept_off_the_training_curves(scored, recipes):
    task = {"env": "Train", "eval_env": "Test"}
    histories = [h for i in range(recipes) for h in scored(f"k{i}", [i, i + 1], **task)]
    comparison = Comparison.from_histories(histories + scored("rule", [-9, -9], False, **task))
    assert comparison.title == "Train, 100 episodes, scored on Test"
    assert comparison.to_json()["rows"][0]["eval_env"] == "Test"
    curves, scores = comparison.plot().axes
    assert curves.get_ylim()[0] > -9 and scores.get_title("left") == "Held-out score"
    assert "rule" in [text.get_text() for text in (*scores.texts, *scores.get_yticklabels())]
