import json
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import Counter, Echo, MaskByMethod, MaskInInfo

import steadygrad as sg
from steadygrad.commands.check import check, speed

SHARED = Counter()


@pytest.fixture(autouse=True)
def time_briefly(monkeypatch):
    monkeypatch.setattr(speed, "SECONDS", 0.01)


class Altered(Counter):
    """Its second step has these fields in place of its own."""

    def __init__(self, **fields):
        super().__init__()
        self.fields = fields

    def step(self, action):
        outcome = super().step(action)
        names = "observation", "reward", "terminated", "truncated", "info"
        fields = dict(zip(names, outcome, strict=True)) | self.fields
        return tuple(fields.values()) if self.count[0] == 2 else outcome


class Raising(Counter):
    def step(self, action):
        raise KeyError("valve")


class BadReset(Counter):
    def reset(self, *, seed=None, options=None):
        raise KeyError("valve")


class OldStep(Counter):
    def step(self, action):
        return super().step(action)[:4]


class Unseeded(Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset()[0] + np.random.default_rng().random(dtype=np.float32), {}


class Noisy(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.default_rng().random(), *rest


class Unpaid(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0, *rest


class Walk(sg.CompiledEnv):
    observation_space, action_space, max_episode_steps = Box(-3, 3, (1,)), Discrete(2), 20

    def reset(self, key):
        return jax.random.uniform(key, (1,))

    def step(self, state, action, key):
        state = state + action - 0.5
        return state, state[0], abs(state[0]) > 2

    def action_mask(self, state):
        return jnp.ones(2, bool)


class Retyped(Walk):
    def reset(self, key):
        return jnp.zeros(1, int)


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4", "LunarLander-v3", "Hopper-v5"],
)
def test_healthy_environments_raise_no_alarm(env_id):
    pytest.importorskip({"LunarLander-v3": "Box2D", "Hopper-v5": "mujoco"}.get(env_id, "gymnasium"))
    result = check(lambda: gym.make(env_id), workers=0, episodes=8)
    assert (result.faults, result.warnings, result.notes) == ([], [], [])
    assert len(result.episodes) == 8 and "it will train" in str(result)


def test_a_stock_id_gets_its_jax_version_and_only_notes():
    result = check("MountainCar-v0", episodes=3).to_json()
    assert (result["ok"], result["backend"], result["warnings"]) == (True, "compiled", [])
    assert "reward was -1 at every step" in result["notes"][0]
    assert result["lengths"] == [200] * 3 and result["speed"]["steps_per_second"] > 0


@pytest.mark.parametrize(
    ("env", "fault"),
    [
        (partial(Altered, reward=None), "step 2 of environment 0: the reward must be one number"),
        (partial(Altered, reward=np.inf), "the reward is inf"),
        (partial(Altered, observation=np.float32([np.nan])), "the observation is nan"),
        (partial(Altered, observation=np.zeros(2)), "has shape (2,)"),
        (Raising, "KeyError: 'valve' (test_check.py, line"),
        (BadReset, "KeyError: 'valve' (test_check.py, line"),
        (OldStep, "old Gym API"),
        (Retyped, "cannot be compiled for training"),
    ],
)
def test_faults_fail_the_check(env, fault):
    result = check(env, workers=0)
    assert result.failed and "will not train" in str(result)
    assert fault in json.loads(json.dumps(result.to_json(), allow_nan=False))["faults"][0]


@pytest.mark.parametrize(
    ("env", "warning"),
    [
        (partial(Altered, observation=np.float32([-2])), "was -2 at index [0], outside"),
        (partial(Altered, observation=np.zeros(1)), "has dtype float64"),
        (Unseeded, "reset ignores its seed"),
        (Noisy, "another outcome at step 1"),
        (Unpaid, "reward was 0 at every step"),
        (partial(Counter, length=30), "20 of 20 episodes terminated at exactly step 30"),
        (partial(Counter, length=np.inf), "no episode ended in 50 steps"),
    ],
)
def test_each_mistake_gets_one_warning(env, warning):
    result = check(env, workers=0, max_steps=50)
    assert not result.failed and len(result.warnings) == 1 and warning in result.warnings[0]


def test_an_endless_environment_is_stopped_and_it_says_so():
    endless = partial(Counter, length=np.inf)
    assert "2 episodes were stopped at 9 steps" in check(endless, episodes=2, max_steps=9).notes[0]
    assert "stopped after 0.05 seconds" in check(endless, max_steps=1e12, seconds=0.05).notes[0]


def test_it_shows_how_each_part_is_read():
    space = Dict(gear=Discrete(3, start=-1), speed=Box(0, 1, (3, 20, 20)))
    result = check(lambda: Echo(space), workers=0, max_steps=5, episodes=1)
    assert {name: how.rpartition("; ")[2] for _, name, how in result.readings()} == {
        "observation gear": "one-hot",
        "observation speed": "standardised",
        "action gear": "categorical",
        "action speed": "Gaussian",
    }
    assert "If it is an image" in result.warnings[0]


@pytest.mark.parametrize(
    ("env", "source"),
    [(MaskInInfo, "info["), (MaskByMethod, "action_masks()"), (Walk(), "action_mask(state)")],
)
def test_masks_are_obeyed_and_named(env, source):
    result = check(env, workers=0)
    assert (result.faults, result.warnings) == ([], []) and source in result.masks


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_plays_whole_episodes(mode):
    result = check(lambda: SyncVectorEnv([MaskInInfo] * 3, autoreset_mode=mode), episodes=7)
    assert [episode[:4] for episode in result.episodes] == [(6, 3, True, False)] * 7
    assert result.warnings == []
    assert result.speed.num_envs == 3 and "vector" in result.speed.description


def test_the_workers_are_named():
    result = check("toy_envs:Counter", env_args={"length": 2}, workers=1, episodes=2)
    assert result.speed.description == "gymnasium, 1 worker process"
    assert result.to_json()["lengths"] == [2, 2]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean CartPole-v1"),
        (lambda: Echo(Text(5)), {}, "Text, which is not supported"),
        (lambda: SHARED, {}, "same Counter object twice"),
        (Counter, {"seconds": 0}, "seconds must be"),
        (Counter, {"backend": "compiled"}, "no JAX version"),
    ],
)
def test_bad_input_is_an_error(env, options, message):
    with pytest.raises(sg.InputError, match=message):
        check(env, **options)
