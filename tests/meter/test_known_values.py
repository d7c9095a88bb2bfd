"""Textbook values, through the estimators' own code. Quadrature stands in for sampling."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from steadygrad.batches import Samples
from steadygrad.envs.jax.base import read_task
from steadygrad.envs.jax.exact import Bandit, GaussianBandit
from steadygrad.estimators.control_variate import ControlState
from steadygrad.estimators.psi import PsiAtStates
from steadygrad.estimators.reinforce import Reinforce
from steadygrad.estimators.stein import Stein
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Architecture
from steadygrad.preprocessing import example_rollout
from steadygrad.randomness import as_key
from steadygrad.rollout import Action
from steadygrad.updates.surrogate import Sample, Surrogate


def gradients(env, estimator, actions, value=0.0, state=None, gamma=1.0, discounted=False):
    """For each [time, episodes] batch of actions, the estimate in the first logit or in μ.

    The policy has logits 0, or μ = 0 and σ = 1. Only the last step pays.
    """
    task, key = read_task(env), np.zeros(2, np.uint32)
    _, time, episodes = actions.shape

    def estimate(taken):
        agent = Architecture(task, "mlp", (), (), "tanh", False, "none", False, False).build(
            as_key(key)
        )
        blank = example_rollout(agent, time, episodes, padded=True)
        taken, age = taken[..., None], blank.age + jnp.arange(time)[:, None]
        if task.dimensions:
            action, commands = Action(taken, blank.action.discrete), taken[-1]
        else:
            action, commands = Action(blank.action.continuous, taken), taken[-1, :, 0]
        rollout = replace(
            blank,
            action=action,
            policy=jax.vmap(agent.actor)(blank.observation),
            reward=blank.reward.at[-1].set(jax.vmap(lambda a: env.step(0, a, None)[1])(commands)),
            terminated=age == time - 1,
            age=age,
            value=blank.value + value,
            gamma=gamma,
        )
        rows = Sample.from_rollout(rollout, estimator.weigh(state, rollout), "none", discounted)
        objective = Surrogate(
            estimator, state, Samples.from_rollout(rollout, rows), episodes, MinibatchSGD()
        )
        actor = TrainState.create(agent.actor)
        gradient = objective.estimate(actor, objective.samples) / episodes
        return actor.unravel(gradient).network.head.bias[0]

    return np.asarray(jax.jit(jax.vmap(estimate))(actions))


def every_choice(time, episodes):
    return np.array(list(np.ndindex(*[2] * time * episodes)), np.int32).reshape(-1, time, episodes)


@pytest.mark.parametrize(
    ("offset", "baseline", "variance"),
    [(0, "none", 0.0625), (0, "value", 0), (10, "none", 27.5625)],
)
def test_bandit(offset, baseline, variance):
    g = gradients(Bandit(offset), Reinforce(baseline), every_choice(1, 1), value=0.5)
    assert (g.mean(), g.var()) == pytest.approx((0.25, variance), abs=1e-5)


@pytest.mark.parametrize(("baseline", "mean"), [("mean", 1 / 6), ("loo", 0.25)])
def test_bandit_with_three_episodes(baseline, mean):
    g = gradients(Bandit(), Reinforce(baseline), every_choice(1, 3))
    assert g.mean() == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize(("discounted", "mean"), [(False, 0.25), (True, 0.125)])
def test_two_steps_of_which_the_second_pays(discounted, mean):
    g = gradients(Bandit(), Reinforce(), every_choice(2, 1), gamma=0.5, discounted=discounted)
    assert g.mean() == pytest.approx(mean, abs=1e-6)


class Uncorrected(Stein):
    def surrogate(self, state, policy, step):
        return policy.log_prob(step.action) * step.terms.weight


def exact_advantage(observation, policy):
    return PsiAtStates(lambda a: 2 - (a[:, 0] - 1) ** 2, jnp.zeros_like(policy.log_probabilities))


def stein(kind):
    return kind(Reinforce("value"))


@pytest.mark.parametrize(
    ("estimator", "mean", "variance"),
    [
        (Reinforce(), 2, 30),
        (Reinforce("value"), 2, 18),
        (stein(Stein), 2, 4),
        (stein(Uncorrected), 0, 0),
    ],
)
def test_gaussian_bandit(estimator, mean, variance):
    actions, weights = np.polynomial.hermite_e.hermegauss(8)
    state = ControlState(None, exact_advantage) if isinstance(estimator, Stein) else None
    g = gradients(GaussianBandit(), estimator, np.float32(actions)[:, None, None], -2.0, state)
    assert np.average(g, weights=weights) == pytest.approx(mean, abs=1e-4)
    assert np.average((g - mean) ** 2, weights=weights) == pytest.approx(variance, abs=1e-4)
