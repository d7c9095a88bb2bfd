"""Worker processes: when they are used, and how they fail."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from functools import partial

import numpy as np
import psutil
import pytest
from toy_envs import Counter, Faulty, Slow, Witness

from steadygrad.envs.host.backends import choose_workers, open_simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError

NOTHING = (np.zeros(2, np.int32),)


def simulate(factory, **settings):
    settings = {"workers": 2, "cores": 2, "expected_steps": 10**7} | settings
    return open_simulator(EnvSource.parse(factory), 2, **settings)


def all_end(processes):
    """An orphan stays a zombie where nothing reaps it, as in many containers."""

    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    survivors = list(filter(alive, processes))
    for process in survivors:
        process.kill()
    return not survivors


@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [
        (lambda: 1 / 0, 60, r"(?s)Traceback.*toy_envs\.py.*ZeroDivisionError"),
        (lambda: sys.exit(4), 60, r"(?s)SystemExit: 4"),
        (lambda: os._exit(3), 60, "exited with code 3"),
        (lambda: signal.raise_signal(signal.SIGKILL), 60, "killed by signal 9"),
        (lambda: time.sleep(600), 1, "timed out after 1 s"),
    ],
)
def test_a_failing_worker_is_explained_and_leaves_no_process(fault, timeout, message):
    before = set(psutil.Process().children())
    simulator = simulate(partial(Faulty, fault), timeout=timeout)
    workers = set(psutil.Process().children()) - before
    simulator.reset(np.arange(2))
    simulator.step(NOTHING)
    with pytest.raises(RunError, match=message) as caught:
        simulator.step(NOTHING)
    assert "step 2 of environment 1" in str(caught.value)
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)


def test_workers_print_to_stderr_load_no_jax_and_outlast_polite_signals(capfd):
    with simulate(Witness) as simulator:
        pids, has_jax = simulator.reset(np.arange(2)).observation[0].T.astype(int).tolist()
        for pid in pids:
            os.kill(pid, signal.SIGINT)
            os.kill(pid, signal.SIGTERM)
        assert simulator.step(NOTHING).valid.all()
    printed = capfd.readouterr()
    assert printed.out == "" and printed.err.count("a word from the environment") == 2
    assert has_jax == [0, 0] and not any(map(psutil.pid_exists, pids))


def write_script(folder, body):
    header = """
        import sys, subprocess
        import gymnasium as gym, numpy as np
        from steadygrad.envs.host.backends import open_simulator
        from steadygrad.envs.source import EnvSource

        class Base(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(9)
            def reset(self, *, seed=None, options=None):
                return 7, {}

        def simulate(env):
            return open_simulator(EnvSource.parse(env), 1, workers=1, cores=1, expected_steps=1)
    """
    script = folder / "script.py"
    script.write_text(textwrap.dedent(header) + textwrap.dedent(body))
    return [sys.executable, str(script)]


def test_environments_of_a_script_work_without_running_it_again(tmp_path):
    body = """
        print("started", file=sys.stderr)
        gym.register("Mine-v0", "__main__:Base")
        for env in (Base, "Mine-v0", lambda: gym.make("Mine-v0"), f"{__file__}:Base"):
            with simulate(env) as simulator:
                print(simulator.reset(np.zeros(1, int)).observation[0][0])
    """
    done = subprocess.run(write_script(tmp_path, body), capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["7"] * 4, done.stderr
    assert done.stderr.count("started") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs the GIL to notice")
def test_a_killed_parent_takes_a_hung_worker_and_its_child_along(tmp_path):
    body = """
        import ctypes

        class Hangs(Base):
            def step(self, action):
                subprocess.Popen(["sleep", "60"])
                print("hanging")
                ctypes.PyDLL(None).sleep(60)  # holds the GIL

        simulator = simulate(Hangs)
        simulator.reset(np.zeros(1, int))
        simulator.step((np.zeros(1, np.int32),))
    """
    with subprocess.Popen(write_script(tmp_path, body), stderr=subprocess.PIPE) as parent:
        assert b"hanging\n" in parent.stderr
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(descendants) == 2 and all_end(descendants)


def test_a_slow_environment_gets_workers_unless_it_cannot_be_pickled():
    with simulate(Slow, workers=None) as simulator:
        assert simulator.description == "gymnasium, 2 worker processes"

    lock = threading.Lock()

    def unpicklable():
        with lock:
            return Slow()

    with simulate(unpicklable, workers=None) as simulator:
        assert simulator.description == "gymnasium, in process"
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        simulate(unpicklable)


def test_a_closed_simulator_says_so():
    with simulate(Counter, workers=1) as simulator:
        simulator.close()
    with pytest.raises(RunError, match="closed"):
        simulator.reset(np.arange(2))


@pytest.mark.parametrize(
    ("step_seconds", "num_envs", "cores", "steps", "shared_process", "workers"),
    [
        (2e-3, 16, 2, 10**5, False, 2),
        (2e-3, 3, 64, 10**5, False, 3),
        (2e-3, 16, 2, 100, False, 0),  # too short to repay the start
        (2e-6, 16, 2, 10**7, False, 0),  # too quick to repay the messages
        (2e-3, 16, 1, 10**5, False, 0),
        (2e-3, 16, 1, 10**5, True, 1),  # frees the GIL for the other seeds
    ],
)
def test_workers_only_when_they_pay(step_seconds, num_envs, cores, steps, shared_process, workers):
    assert choose_workers(step_seconds, num_envs, cores, steps, shared_process) == workers
