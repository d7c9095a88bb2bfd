"""Run folders of format 1 open, act as they did, and continue under their own settings."""

import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import TESTS, files_of, read_log

import steadygrad as sg

sys.path.append(str(TESTS / "runs"))
from stored_commands import COMMANDS, MASKED_ARGS, SEARCH, Masked, behaviour


@pytest.fixture(autouse=True)
def expected(work_in_a_temporary_folder):
    with tarfile.open(TESTS / "runs" / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def assert_behaves(name, folder, wanted, tolerance):
    for key, values in behaviour(name, folder).items():
        np.testing.assert_allclose(values, wanted[key], tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_policy_acts_as_it_did_and_its_run_is_reported(name, expected):
    folders = [path.parent for path in Path("stored", name).rglob("settings.json")]
    assert len(folders) >= 2
    for folder in folders:
        assert_behaves(name, folder, expected[str(folder)], 1e-5)
    for row in sg.report(f"stored/{name}/finished").rows:
        assert row.metric == "final" and row.steps == COMMANDS[name].keywords["steps"]


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow_except("ppo")
def test_an_interrupted_run_ends_where_format_1_would_have(name, expected):
    settings = files_of(f"stored/{name}/unfinished", ["settings.json"])
    result = COMMANDS[name](out=f"stored/{name}/unfinished")
    assert "Continued from step" in str(result)
    assert files_of(f"stored/{name}/unfinished", ["settings.json"]) == settings
    assert any(np.isnan(read_log(run, "metrics").get("reward", [0])[0]) for run in result.runs)
    for run in result.runs:
        wanted = expected[str(run.dir).replace("unfinished", "finished")]
        assert run.status == "finished" and run.score is not None
        assert (run.final_return or 0) == pytest.approx(wanted["final_return"] or 0, rel=1e-3)
        assert_behaves(name, run.dir, wanted, 1e-3)
        metrics = read_log(run, "metrics")
        assert metrics["update"].tolist() == list(range(1, len(metrics["update"]) + 1))
        assert np.isfinite(metrics["entropy"]).all()


def test_a_finished_run_gains_a_score_and_a_further_seed_shares_its_settings():
    before = files_of("stored/ppo/finished")
    old, new = COMMANDS["ppo"](out="stored/ppo/finished", seeds=2).runs
    assert before.items() <= files_of("stored/ppo/finished").items() and old.score < 0
    added, fresh = (
        json.loads((run.dir / "settings.json").read_text())["recipe"]
        for run in (new, COMMANDS["ppo"]())
    )
    assert (added["envs"], added["normalize_observations"]) == (16, "clipped")
    assert (fresh["envs"], fresh["normalize_observations"]) == (2, True)


def test_another_request_is_still_refused():
    with pytest.raises(sg.InputError, match="its epochs is 2, not 10"):
        sg.train("Pendulum-v1", "ppo:hidden=4", steps=2048, out="stored/ppo/unfinished")


def test_an_interrupted_search_is_found_and_replayed(expected):
    (folder,) = Path("runs").iterdir()
    written = files_of(folder, ["policy.safetensors"])
    result = sg.tune(**SEARCH)
    assert result.config.parent == folder
    assert written.items() <= files_of(folder, ["policy.safetensors"]).items()
    trials = result.to_json()["trials"]
    assert [t["settings"] for t in trials] == [t["settings"] for t in expected["search"]]
    assert sg.tune(**SEARCH, out="stored/search").to_json()["trials"] == expected["search"]


def test_arguments_that_json_changed_are_asked_for_and_credentials_are_not_shown():
    run = "stored/masks/finished"
    with pytest.raises(sg.InputError, match="value of prices"):
        sg.eval(run, env=Masked)
    scored = sg.eval(run, env=Masked, env_args={"prices": MASKED_ARGS["prices"]}, episodes=4)
    assert 3 <= scored.mean <= 9
    shown = f"{scored} {scored.to_json()} {sg.report(run, out='report')}"
    assert "sesame" not in shown + Path("report/report.html").read_text()


def test_a_stored_policy_starts_a_new_run_is_measured_and_exports(expected):
    run, wide = "stored/wide/finished", COMMANDS["wide"].args[0]
    frozen = "ppo:envs=2,horizon=8,epochs=2,lr=0"
    started = sg.train(wide, frozen, steps=16, init=run).policy
    seen = {"action_mask": [1, 0], "load": [0.5]}
    assert started.probabilities(seen) == pytest.approx(sg.load(run).probabilities(seen), abs=0.01)
    reading = sg.variance("stored/ppo/finished", "reinforce", batches=16, fit_steps=0, split=0)
    assert reading.rows[0]["variance"] > 0
    pytest.importorskip("jax2onnx")
    assert sg.export("stored/pixels/finished", out="pixels.onnx").out.exists()
