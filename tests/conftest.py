import os
import tempfile

import pytest

# Most of the tests' time is compilation, and many of them compile the same programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{tempfile.gettempdir()}/steadygrad-tests")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# This takes a third off the compiler's time, and little off the speed of such small programs.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
