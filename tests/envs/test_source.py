import sys
from dataclasses import replace
from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Counter

from steadygrad.envs import registry
from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError
from steadygrad.user_code.loading import load_object

USER_FILE = """
from __future__ import annotations
from dataclasses import dataclass
import gymnasium as gym
from {sibling} import LENGTH, executions
from toy_envs import Counter

executions.append(1)

@dataclass
class Settings:
    length: int = LENGTH

def make(length=Settings().length):
    return Counter(length)

gym.register("FromFile-v0", make)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory whose modules and registrations are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "user_sibling.py").write_text("LENGTH, executions = 5, []")
    for name in ("user_env.py", "json.py", "my-env.py"):
        (tmp_path / name).write_text(USER_FILE.format(sibling="user_sibling"))
    yield tmp_path
    gym.registry.pop("FromFile-v0", None)
    for name in ("user_sibling", "user_env"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "env",
    [
        "user_env.py:make",
        "user_env:make",
        "user_env:FromFile-v0",
        "my-env.py:FromFile-v0",
        "json.py:make",
    ],
)
def test_a_users_file_is_executed_once_and_works_in_a_worker(folder, env):
    source = EnvSource.parse(env)
    assert (source.name, source.id) == (env, None)
    assert source.make().unwrapped.length == 5
    assert EnvSource.parse(env, {"length": 2}).make().unwrapped.length == 2
    with open_simulator(source, 1, workers=1, cores=1, expected_steps=1) as simulator:
        assert simulator.reset(np.zeros(1, int)).observation[0].tolist() == [[0]]
    assert load_object("user_sibling:executions") == [1]


def test_only_gymnasiums_own_registrations_count_as_plain_ids(monkeypatch):
    source = cloudpickle.loads(cloudpickle.dumps(EnvSource.parse("Pendulum-v1", {"g": 3.0})))
    assert (source.id, source.make().unwrapped.g) == ("Pendulum-v1", 3.0)
    assert source.make(render_mode="rgb_array").render_mode == "rgb_array"
    monkeypatch.setattr(gym.registry["Pendulum-v1"], "max_episode_steps", 7)
    assert EnvSource.parse("Pendulum-v1").id is None


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "steadygrad/Chain-v0", "ALE/Pong-v5"])
@pytest.mark.parametrize(
    "change",
    [
        {"id": "Another-v0"},
        {"max_episode_steps": 7},
        {"kwargs": {"mine": 1}},
        {"entry_point": "never_imported:Env"},
        {"additional_wrappers": (gym.wrappers.Autoreset.wrapper_spec(),)},
    ],
)
def test_an_id_registered_anew_is_not_the_stock_one(env_id, change, monkeypatch):
    if env_id.startswith("ALE/"):
        pytest.importorskip("ale_py")
    stock = registry.find_spec(env_id)
    own = replace(stock, **change)
    monkeypatch.setitem(gym.registry, own.id, own)
    registry._registered_by.cache_clear()  # as if the user had registered it before our import
    assert registry.is_stock(stock) and not registry.is_stock(own)
    assert gym.registry[own.id] is own and gym.register.__name__ == "register"


def test_names_are_stable_and_make_returns_anything():
    assert EnvSource.parse(partial(Counter, 4)).name == "Counter"
    source = EnvSource.parse(lambda: "not Gymnasium")
    assert (source.name, source.make()) == ("lambda", "not Gymnasium")


def test_an_atari_id_needs_no_import():
    pytest.importorskip("ale_py")
    assert EnvSource.parse("ALE/Pong-v5").id == "ALE/Pong-v5"


@pytest.mark.parametrize(
    ("env", "args", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("cartpole", {}, "Did you mean CartPole-v1"),
        ("LunarLander-v2", {}, "Did you mean LunarLander-v3"),
        ("CartPole-v1", {"gravty": 3}, "Could not make CartPole-v1 with gravty=3"),
        ("user_env.py", {}, "user_env.py:MyEnv"),
        ("user_env.py:mak", {}, "Did you mean make"),
        ("user_env:FromFil-v0", {}, "Did you mean FromFile-v0"),
        ("absent.py:make", {}, "no file absent.py"),
        ("absent:make", {}, "No module named 'absent'"),
        ("broken.py:make", {}, r"ZeroDivisionError.*\(broken.py, line 2\)"),
        (Counter(), {}, r"lambda: Counter\(\)"),
        (3, {}, "must be an id, a class or a function"),
    ],
)
def test_one_clear_message(folder, env, args, message):
    (folder / "broken.py").write_text("\n1 / 0")
    with pytest.raises(InputError, match=message):
        EnvSource.parse(env, args).make()


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("Hopper-v5", "gymnasium.envs.mujoco.hopper_v5", "mujoco"),
        ("BipedalWalker-v3", "gymnasium.envs.box2d.bipedal_walker", "box2d"),
        ("ALE/Pong-v5", "ale_py", "atari"),
    ],
)
def test_a_missing_simulator_names_its_extra(monkeypatch, env_id, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"needs the {extra} extra"):
        EnvSource.parse(env_id).make()
