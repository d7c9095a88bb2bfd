import os
import tempfile

import pytest

# Most of the tests' time is compilation, and many of them compile the same programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{tempfile.gettempdir()}/steadygrad-tests")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (mark := item.get_closest_marker("slow_except")) and mark.args[
            0
        ] not in item.callspec.id:
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def draw_only_where_a_test_looks(request, monkeypatch):
    """Hundreds of short runs would each spend longer on their picture than on training."""
    if "picture" not in request.node.name:
        monkeypatch.setattr(
            "steadygrad.commands.train.result.Training.save_picture", lambda _: None
        )
