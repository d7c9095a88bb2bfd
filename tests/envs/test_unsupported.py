"""Environments that would give wrong results are refused, with the remedy."""

from dataclasses import replace

import gymnasium as gym
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector

import steadygrad as sg
from steadygrad.envs.source import EnvSource

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


def cartpole():
    return gym.make("CartPole-v1")


def cartpoles(mode, *wrappers, **vector_kwargs):
    return gym.make_vec("CartPole-v1", 2, mode, vector_kwargs, wrappers)


class Scaled(NormalizeReward):
    pass


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda: TimeLimit(NormalizeObservation(cartpole()), 9), "NormalizeObservation"),
        (lambda: Scaled(cartpole()), r"Scaled \(a NormalizeReward\)"),
        (
            lambda: vector.NormalizeReward(vector.NormalizeObservation(cartpoles(None))),
            "NormalizeReward and NormalizeObservation",
        ),
        (lambda: gym.vector.VectorWrapper(cartpoles("sync", NormalizeReward)), "NormalizeReward"),
        (lambda: cartpoles("async", NormalizeObservation, gym.Wrapper), "NormalizeObservation"),
        (lambda: cartpoles("async", NormalizeReward, context="spawn"), "NormalizeReward"),
        (
            lambda: gym.vector.AsyncVectorEnv(
                [cartpole, lambda: Scaled(cartpole())], context="fork"
            ),
            "Scaled",
        ),
    ],
)
def test_normalizing_wrappers_are_refused_by_name(factory, name):
    with pytest.raises(sg.InputError, match=f"wrapped in {name}.*Remove.*normalises"):
        EnvSource.parse(factory).make()


@pytest.mark.parametrize("command", [sg.train, sg.check])
def test_a_normalizing_wrapper_in_a_registration_is_refused(command, monkeypatch):
    wrappers = (NormalizeObservation.wrapper_spec(epsilon=1e-8),)
    spec = replace(gym.spec("CartPole-v1"), id="Normalized-v0", additional_wrappers=wrappers)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(sg.InputError, match="Normalized-v0 is wrapped in NormalizeObservation"):
        command(spec.id)


def test_a_refused_environment_is_closed():
    env = cartpoles("async", NormalizeReward)
    with pytest.raises(sg.InputError):
        EnvSource.parse(lambda: env).make()
    assert env.closed
