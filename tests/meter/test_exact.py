import equinox as eqx
import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import steadygrad as sg
from steadygrad.envs.environment import Environment
from steadygrad.envs.jax.base import read_task
from steadygrad.envs.jax.exact import LQG, PROBLEMS
from steadygrad.meter.exact_gradients import exact_gradient, obstacle
from steadygrad.policies.agent import Architecture
from steadygrad.policies.normalizers import Count, Moments, Normalizers
from steadygrad.randomness import as_key


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_is_a_gymnasium_environment_that_terminates(name):
    env = gym.make(f"steadygrad/{name}-v0", offset=1, render_mode=None)
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    env.action_space.seed(0)
    limit = env.unwrapped.compiled.max_episode_steps
    assert any(env.step(env.action_space.sample())[2] for _ in range(limit))


@pytest.mark.parametrize("args", [{"noise": -1}, {"noise": "much"}, {"slip": 0.1}])
def test_bad_arguments_are_refused(args):
    with pytest.raises(sg.InputError, match=next(iter(args))):
        Environment.find("steadygrad/LQG-v0", args)


def lqg_agent(hidden=(), variance=2.0):
    shape = Architecture(read_task(LQG()), "mlp", hidden, (), "tanh", False, "none", True, False)
    agent = jax.jit(shape.build)(as_key(np.zeros(2, np.uint32)), 0.5)
    moments = Moments(Count.from_int(1), np.full(5, 0.5, "f"), np.full(5, variance**0.5, "f"))
    return agent._replace(normalizers=Normalizers(moments, None))


def test_lqg_agrees_with_finite_differences_of_a_simulation():
    """With γ^t kept, the target is the gradient of the discounted return."""
    rng, gamma, noise, episodes = np.random.default_rng(0), 0.95, 1e-3, 500
    weights = np.concatenate([rng.normal(0, 0.3, 12), np.log([0.5, 0.5])])

    def returns(weights):
        rng, total = np.random.default_rng(1), 0
        s = LQG.START + rng.normal(0, 1e-5**0.5, (episodes, 4))
        for t in range(100):
            seen = (np.column_stack([s, np.full(episodes, t / 100)]) - 0.5) / 2**0.5
            a = seen @ weights[:10].reshape(5, 2) + weights[10:12]
            a += np.exp(weights[12:]) * rng.normal(size=a.shape)
            total -= gamma**t * ((s**2).sum(1) + 0.01 * (a**2).sum(1))
            s = s + 0.05 * np.hstack([s[:, 2:], a]) + rng.normal(0, noise**0.5, s.shape)
        return total

    slopes = (
        np.array([returns(weights + d) - returns(weights - d) for d in 1e-5 * np.eye(14)]) / 2e-5
    )
    head = np.float32(weights[:10].reshape(5, 2)), np.float32(weights[10:12])
    agent = eqx.tree_at(
        lambda a: (a.actor.network.head.weight, a.actor.network.head.bias), lqg_agent(), head
    )
    gradient = jax.jit(lambda a: exact_gradient(LQG(noise=noise), a, gamma, True))
    assert (abs(gradient(agent)[0] - slopes.mean(1)) < 4 * slopes.std(1) / episodes**0.5).all()

    assert gradient(lqg_agent())[1]
    assert not gradient(lqg_agent(variance=0.01))[1]  # this normaliser clips


def test_lqg_is_not_exact_for_a_network():
    assert "hidden=none" in obstacle(LQG(), lqg_agent(hidden=(4,)))
