"""Instances that share something are found out, and kept apart."""

import random
import signal
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import learning_envs as envs
import numpy as np
import optax
import pytest
from support import QUICK, files_of, read_log
from toy_envs import Client, Counter, Drawing, Licensed

import steadygrad as sg
from steadygrad.envs.environment import Environment
from steadygrad.envs.sharing import Sharing
from steadygrad.training.devices import machine


class SharedGoal(Counter):
    goal = 0

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        SharedGoal.goal = self.np_random.integers(2)
        return first

    def step(self, action):
        return self.count, float(action == SharedGoal.goal), False, False, {}


@pytest.mark.parametrize(
    ("env", "sharing"),
    [
        (envs.shifted, Sharing.NOTHING),
        (Client, Sharing.STATE),
        (SharedGoal, Sharing.STATE),
        (partial(Drawing, lambda: np.random.randn()), Sharing.GENERATORS),
        (partial(Drawing, lambda: random.random()), Sharing.GENERATORS),
        (partial(Drawing, np.random.default_rng().random), Sharing.UNKNOWN),
        (Licensed, Sharing.ONE_INSTANCE),
    ],
)
def test_what_instances_share_is_found(env, sharing):
    assert Environment.find(env).sharing is sharing


def test_one_world_for_each_process():
    result = sg.train(Client, "a2c:envs=2,horizon=8,hidden=8", steps=64, seeds=2)
    assert [set(read_log(run, "episodes")["length"]) for run in result.runs] == [{5}, {5}]
    assert sg.eval(result.runs[0], env=Client, episodes=2).lengths.tolist() == [5, 5]
    with pytest.raises(sg.InputError, match="share state"):
        sg.check(lambda: gym.vector.SyncVectorEnv([Client] * 2))
    with pytest.raises(sg.RunError, match=r"share state.*envs=1"):
        sg.train(Client, QUICK, steps=64, workers=0)


def test_global_generators_repeat_wherever_they_run_and_differ_between_instances():
    env = partial(Drawing, lambda: np.random.randn() + random.random())
    alone, among, apart = (
        sg.train(env, QUICK, steps=320, **options).runs
        for options in ({}, {"seeds": 2}, {"workers": 2})
    )
    assert files_of(alone[0]) == files_of(among[0]) == files_of(apart[0])
    returns = np.concatenate([run.history.returns for run in among])
    assert len(set(returns)) == len(returns)


def test_a_simulator_that_allows_one_instance():
    result = sg.train(Licensed, "a2c:hidden=8", steps=64, seeds=2)
    assert [run.score for run in result.runs] == [6, 6] and not sg.check(Licensed).failed
    assert sg.eval(result.runs[0], env=Licensed, episodes=3).mean == 6


@pytest.mark.parametrize("options", [{}, {"seeds": 3, "workers": 0}])
def test_environments_are_made_stepped_and_closed_on_the_main_thread(options, monkeypatch):
    threads = set()

    class Alarmed(Counter):
        def __init__(self):
            super().__init__()
            signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))

        def step(self, action):
            threads.add(threading.current_thread())
            return super().step(action)

        def close(self):
            threads.add(threading.current_thread())

    monkeypatch.setattr(machine, "cores", lambda: 3)
    assert not sg.train(Alarmed, QUICK, steps=64, **options).failed
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.slow
def test_jaxs_contexts_reach_training(seeds):
    class Poisoned(envs.Steps):
        def step(self, state, action, key):
            return state + 1, jnp.log(state[0] - 1), False

    with jax.debug_nans(True):
        assert not sg.train("CartPole-v1", QUICK, steps=64, seeds=seeds).failed
        with pytest.raises(FloatingPointError, match="nan"):
            sg.train(Poisoned(limit=5), QUICK, steps=64, seeds=seeds)


class Keyed(envs.Steps):
    def reset(self, key):
        return {"key": key, "age": jnp.zeros(1)}

    def step(self, state, action, key):
        own, draw = jax.random.split(state["key"])
        return {"key": own, "age": state["age"] + 1}, jax.random.normal(draw) + action, False

    def observe(self, state):
        return state["age"]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.slow
def test_typed_keys_in_states_train_and_resume(batched, monkeypatch):
    monkeypatch.setattr(machine, "accelerated", lambda: batched)
    noisy = optax.chain(optax.add_noise(1e-3, 0.5, key=jax.random.key(0)), optax.sgd(0.01))
    recipe = sg.Recipe.parse(QUICK).replace(optimizer=noisy)
    train = partial(sg.train, Keyed(limit=5), recipe, steps=20_000)
    assert train(out="out", callback=lambda update: sg.STOP).status == "unfinished"
    assert files_of(train(out="out")) == files_of(train())


class Tracked(Counter):
    """Keeps itself in `opened` until it is closed."""

    def __init__(self, opened):
        super().__init__()
        self.opened = opened
        opened.add(self)

    def close(self):
        self.opened.discard(self)


class Unreadable(Tracked):
    @property
    def unwrapped(self):
        raise KeyError("valve")


def not_gymnasium(opened):
    return SimpleNamespace(close=Tracked(opened).close)


def broken_wrapper(opened):
    wrapper = gym.Wrapper(Tracked(opened))
    wrapper.close = vars(wrapper).pop("env").close
    return wrapper


@pytest.mark.parametrize(
    ("make", "error"),
    [(Unreadable, KeyError), (not_gymnasium, sg.InputError), (broken_wrapper, sg.InputError)],
)
def test_an_environment_is_closed_when_reading_it_fails(make, error):
    opened = set()
    with pytest.raises(error):
        Environment.find(partial(make, opened))
    assert opened == set()
