"""The walk-throughs run as written, and the reference pages agree with the code."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS

import steadygrad as sg
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import MEANINGS

ROOT = TESTS.parent
DOCS = ROOT / "docs"


@pytest.mark.parametrize("page", sorted(DOCS.glob("walk-throughs/*.md")), ids=lambda p: p.stem)
@pytest.mark.slow_except("own-environment")
def test_a_walk_through_runs(page, monkeypatch):
    if "onnxruntime" in page.read_text():
        pytest.importorskip("jax2onnx")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names, blocks = {}, re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(blocks) >= 4
    for language, text in blocks:
        if language == "python":  # a file, named on its first line
            Path(text.split()[1]).write_text(text)
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(text, names, page.stem, None, 0)
            assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
            names = example.globs
        else:
            done = subprocess.run(["sh", "-e", "-c", text], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_callbacks_run_and_their_trackers_get_every_update(monkeypatch, tmp_path):
    offline = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    for name, value in (offline | {"WANDB_MODE": "offline", "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    own, wandb, mlflow = re.findall(
        r"```python\n(.*?)```", (DOCS / "callbacks.md").read_text(), re.S
    )
    checks = [
        "assert run.frame('callback').push_right.between(0, 1).all()",
        "(log,) = __import__('pathlib').Path('wandb').glob('offline-*/*.wandb')",
        "assert log.read_bytes().count(b'gradient_norm') >= len(run.frame('metrics'))",
        "kept = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, 'kl')",
        "assert [m.step for m in kept] == run.frame('metrics').step.tolist()",
    ]
    script = "\n".join([own, checks[0], wandb, *checks[1:3], mlflow, *checks[3:]])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_recipes_page_has_every_name_and_setting():
    page = (DOCS / "recipes.md").read_text().replace("\\|", "|")
    meanings = MEANINGS | {name: named.summary for name, named in NAMED.items()}
    assert [key for key, text in meanings.items() if f"| `{key}` | {text} |" not in page] == []


def test_each_formula_points_at_real_code_and_each_name_is_what_it_says():
    page = (DOCS / "reinforce-to-ppo.md").read_text()
    places = re.findall(r"`(\S+\.py): (\w+)`", page)
    names = re.findall(r"^\| `([\w-]+)` \| `(\S+)` \|$", page, re.MULTILINE)
    assert len(places) > 10 and len(names) > 5
    for file, function in places:
        assert f"def {function}(" in (Path(sg.__file__).parent / file).read_text()
    for name, settings in names:
        assert sg.Recipe.parse(f"{name}:{settings}").given.items() <= NAMED[name].settings.items()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
