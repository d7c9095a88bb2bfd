"""Which of Ray's failures are tried again, and how often. A stand-in answers for the cluster."""

from itertools import repeat
from types import SimpleNamespace

import pytest

from steadygrad.errors import RunError
from steadygrad.training.hooks import Hooks
from steadygrad.training.ray import cluster


class RayError(Exception):
    pass


class FakeRay:
    """Answers each task with the next outcome."""

    exceptions = SimpleNamespace(
        RayError=RayError,
        **{
            name: type(name, (RayError,), {})
            for name in ("RayTaskError", "TaskCancelledError", "OutOfMemoryError", "NodeDiedError")
        },
    )

    def __init__(self, outcomes):
        self.outcomes, self.tasks = iter(outcomes), 0

    def remote(self, **options):
        self.options = options
        return lambda function: SimpleNamespace(remote=lambda: None)

    def wait(self, tasks, timeout):
        return tasks, []

    def get(self, task):
        self.tasks += 1
        if isinstance(outcome := next(self.outcomes), Exception):
            raise outcome
        return outcome


ERRORS = FakeRay.exceptions


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_PAUSE_SECONDS", 0)


@pytest.mark.parametrize(
    ("error", "tasks", "message"),
    [
        (ERRORS.OutOfMemoryError("advice"), 6, "ran out of memory"),
        (ERRORS.NodeDiedError("the node died"), 6, "the node died"),
        (ERRORS.RayTaskError("Traceback\nanother version"), 1, "it: another version"),
    ],
)
def test_retries_are_bounded(error, tasks, message):
    ray = FakeRay(repeat(error))
    with pytest.raises(RunError, match=message):
        cluster.Cluster(ray)._run(Hooks())
    assert ray.tasks == tasks and ray.options["max_retries"] == 0


def test_a_retry_may_succeed_unless_the_command_is_stopping():
    outcomes, control = [ERRORS.OutOfMemoryError(), ERRORS.NodeDiedError(), "files"], Hooks()
    assert cluster.Cluster(FakeRay(outcomes))._run(control) == "files"
    control.stopping.set()
    assert cluster.Cluster(FakeRay(outcomes))._run(control) is None
