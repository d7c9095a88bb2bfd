"""Other libraries' warnings are shown once at most, and leave no files."""

import os
import subprocess
import sys
import textwrap

import pytest

from steadygrad.envs.source import EnvSource

HEADER = """
import gymnasium as gym, numpy as np
from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.source import EnvSource

def simulate(env, workers):
    return open_simulator(EnvSource.parse(env), 2, workers=workers, cores=2, expected_steps=1)
"""


def run_script(folder, body):
    """Run in a new process, where nothing has been imported or shown yet."""
    (folder / "script.py").write_text(HEADER + textwrap.dedent(body))
    (folder / "temporary").mkdir()
    variables = os.environ | {"TMPDIR": str(folder / "temporary")}
    done = subprocess.run(
        [sys.executable, "-B", "script.py"], capture_output=True, text=True, env=variables
    )
    assert done.returncode == 0, done.stderr
    assert not list((folder / "temporary").iterdir())
    return done


def test_a_package_that_registers_on_import_is_quiet_and_keeps_the_users_changes(tmp_path):
    package = """
        import gymnasium as gym

        class Room(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(9)
            def __init__(self, size):
                self.size = size
            def reset(self, *, seed=None, options=None):
                return self.size, {}

        for size in (1, 2):
            gym.register(f"Room{size}-v0", "rooms:Room", kwargs={"size": size})
    """
    (tmp_path / "rooms.py").write_text(textwrap.dedent(package))
    (tmp_path / "halls.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('Hall-v0', 'rooms:Room', kwargs={'size': 5})\n"
        "def make(): return gym.make('Hall-v0')"
    )
    body = """
        import rooms
        gym.spec("Room2-v0").kwargs["size"] = 7
        for env in ("rooms:Room1-v0", lambda: gym.make("rooms:Room2-v0"), "halls.py:make"):
            with simulate(env, workers=1) as simulator:
                print(*simulator.reset(np.arange(2)).observation[0])
    """
    done = run_script(tmp_path, body)
    assert (done.stdout.splitlines(), done.stderr) == (["1 1", "7 7", "5 5"], "")


def test_an_unstable_mujoco_is_reported_once_for_each_command_and_leaves_no_log(tmp_path):
    pytest.importorskip("mujoco")
    body = """
        import sys

        class Unstable(gym.Wrapper):
            def step(self, action):
                self.unwrapped.data.qvel[self.np_random_seed] = 1e30
                return self.env.step(action)

        for workers in (0, 2):
            print(workers, file=sys.stderr)
            with simulate(lambda: Unstable(gym.make("HalfCheetah-v5")), workers) as simulator:
                for _ in range(2):
                    simulator.reset(np.arange(2))
                    simulator.step((np.zeros((2, 6)),))
    """
    done = run_script(tmp_path, body)
    lines = ["unstable" if "is unstable" in line else line for line in done.stderr.splitlines()]
    assert (lines, done.stdout) == (["0", "unstable", "2", "unstable"], "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["script.py", "temporary"]


def test_the_users_own_mujoco_handler_is_kept():
    mujoco = pytest.importorskip("mujoco")
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(print)
    try:
        EnvSource.parse("Hopper-v5").make().close()
        assert mujoco.get_mju_user_warning() is print
    finally:
        mujoco.set_mju_user_warning(before)
