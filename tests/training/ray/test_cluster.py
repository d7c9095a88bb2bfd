"""`--ray` gives the results of a local run, whatever happens to a node."""

import json
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import QUICK, TESTS, command, files_of
from training.ray.two_nodes import ISOLATED, can_isolate

import steadygrad as sg

ENVIRONMENT = """
import os
import time

import gymnasium as gym
from rewards import shaped


class Slow(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        if "RAY_JOB_ID" in os.environ:
            assert os.environ["JAX_PLATFORMS"] == "cpu"
        time.sleep(0.002)
        observation, _, *rest = self.env.step(action)
        return observation, shaped(observation), *rest
"""


@pytest.mark.skipif(not (find_spec("ray") and can_isolate()), reason="it needs Ray and a namespace")
@pytest.mark.slow
def test_a_cluster_that_loses_a_node_gives_the_local_results():
    Path("code").mkdir()
    Path("code/pole.py").write_text(ENVIRONMENT)
    Path("code/rewards.py").write_text("def shaped(observation): return 1 - abs(observation[2])")
    rest = QUICK, f"{QUICK},lr=0.01", "--steps", "800", "--seeds", "3", "--workers", "0"

    script = TESTS / "training" / "ray" / "lose_a_node.py"
    scenario = [*ISOLATED, sys.executable, script, "compare", "project/pole.py:Slow", *rest]
    done = subprocess.run(scenario, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen["status"] == 0, done.stderr
    assert 0 < len(seen["before"]) < 5 and len(seen["after"]) == 6
    assert seen["before"].items() <= seen["after"].items()

    assert command("compare", "code/pole.py:Slow", *rest, "--out", "local").returncode == 0
    assert files_of("remote") == files_of("local")


def test_an_address_with_no_cluster_is_bad_input():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for form in (address, f"ray://{address}"):
            with pytest.raises(sg.InputError, match=f"No Ray cluster answers at {form}"):
                sg.train("CartPole-v1", QUICK, ray=form)
    assert not Path("runs").exists()


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1:port", "http://127.0.0.1:1"])
def test_what_is_not_an_address_is_refused(address):
    with pytest.raises(sg.InputError, match="HOST:PORT"):
        sg.train("CartPole-v1", QUICK, ray=address)


def test_a_local_run_does_not_import_ray():
    sg.train("CartPole-v1", QUICK, steps=32)
    assert "ray" not in sys.modules
