"""The pure interface gives what `train` does, under the user's own `jit`, `scan` and `vmap`."""

import runpy
from functools import cache

import jax
import jax.numpy as jnp
import learning_envs as envs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import QUICK, TESTS, read_log

import steadygrad as sg

EXAMPLES = TESTS.parent / "examples"
PPO = "ppo:envs=4,horizon=16,hidden=8,epochs=2,minibatches=2"


@jax.jit
def train(algorithm, state):
    return jax.lax.scan(lambda state, _: algorithm.step(state), state, length=algorithm.updates)


@cache
def ppo(settings=""):
    return sg.algorithm("Pendulum-v1", PPO + settings, steps=2048)


def weights(algorithm, key=0):
    return train(algorithm, jax.jit(sg.Algorithm.init)(algorithm, jax.random.key(key)))[
        0
    ].actor.weights


@pytest.mark.parametrize(
    ("env", "recipe", "budget"),
    [
        ("Pendulum-v1", PPO, {"steps": 2048}),
        ("CartPole-v1", "reinforce:baseline=running,hidden=8", {"episodes": 8}),
    ],
)
@pytest.mark.slow_except("Pendulum")
def test_it_is_what_train_runs(env, recipe, budget):
    algorithm, run = sg.algorithm(env, recipe, **budget), sg.train(env, recipe, seed=3, **budget)
    state, metrics = train(algorithm, jax.jit(lambda: algorithm.init(3))())
    logged, observation = read_log(run, "metrics"), algorithm.task.blank_observation()[0]
    assert algorithm.finished(state) and metrics["episodes"].sum() == run.episodes > 0
    for name in ("return", "reward", "entropy", "lr"):
        assert_allclose(metrics[name], logged[name], rtol=1e-3, err_msg=name)
    greedy = algorithm.policy(state).act(observation, greedy=True)
    assert_allclose(greedy, run.policy.act(observation, greedy=True), atol=1e-4)


def test_replace_is_the_same_as_the_setting_and_compiles_nothing(caplog):
    written = weights(ppo(",lr=0.01,lam=0.5,clip=0.3..0.1"))
    with jax.log_compiles():
        replaced = weights(ppo().replace(lr=0.01, lam=0.5, clip=(0.3, 0.1)))
    assert_allclose(replaced, written, atol=1e-6)
    assert "Compiling jit(train)" not in caplog.text and abs(weights(ppo()) - written).max() > 0.01
    with pytest.raises(sg.InputError, match=r"no gama to replace\. Did you mean gamma"):
        ppo().replace(gama=0.5)


@pytest.mark.slow
def test_a_batch_of_algorithms_under_vmap():
    batch = jax.vmap(lambda lr: ppo().replace(lr=lr))(jnp.array([0, 0.01]))
    still, moved = jax.vmap(weights)(batch)
    assert_allclose(still, ppo().init(jax.random.key(0)).actor.weights, atol=1e-6)
    assert_allclose(moved, weights(ppo().replace(lr=0.01)), atol=1e-3)


@pytest.mark.slow
def test_from_parts():
    task, env = ppo().task, ppo().env
    algorithm = sg.Algorithm(
        sg.estimators.Stein(sg.estimators.GAE(lam=0.9), psi="quadratic", order=2),
        sg.updates.PPO(clip=0.1),
        sg.Architecture(task, hidden=(8,), critic_hidden=(8,)),
        sg.BatchShape(num_envs=4, horizon=16),
        budget=256,
        env=env,
        sgd=sg.MinibatchSGD(lr=1e-3, epochs=2, minibatches=2),
    )
    _, metrics = train(algorithm, jax.jit(algorithm.init)(jax.random.PRNGKey(0)))
    assert metrics["gradient_steps"].tolist() == [4] * 4 and (metrics["kl"] > 0).all()
    with pytest.raises(sg.InputError, match="needs batches of whole episodes"):
        algorithm.replace(estimator=sg.estimators.Reinforce("value"))


@pytest.mark.slow
def test_a_rollout_from_plain_steps_is_the_one_that_it_would_collect():
    algorithm = sg.algorithm(envs.Steps(length=99, limit=5), QUICK, steps=320)

    @jax.jit
    def both(key):
        state, own = algorithm.collect(algorithm.step(algorithm.init(key))[0])
        (seen,), steps = own.observation, (own.reward, own.terminated, own.truncated)
        given = algorithm.rollout(state, seen, own.action, *steps, seen + 1)
        return [algorithm.update(state, rollout) for rollout in (own, given)]

    own, given = both(jax.random.key(0))
    assert own[1]["return"] == 50
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 1e-5), own, given)


def test_a_host_environment_is_stepped_by_the_user():
    algorithm = sg.algorithm(envs.nested, QUICK, steps=320)
    state, env = jax.jit(algorithm.init)(jax.random.key(0)), envs.nested()
    action, sample, _ = jax.jit(algorithm.act)(state, env.see(1), jax.random.key(1))
    assert action["grid"].shape == (1, 2) and sample.continuous.shape == (2,)
    with pytest.raises(sg.InputError, match="Step it yourself"):
        algorithm.step(state)
    with pytest.raises(sg.InputError, match=r"not \[time, envs\] = \(8, 4\)"):
        algorithm.rollout(state, None, sample, np.zeros((4, 8)), None, None, None)


def test_a_policy_is_differentiable_in_forward_mode():
    policy, seen = sg.train("Pendulum-v1", PPO, steps=2048).policy, jnp.array([0.6, 0.8, 1.0])
    direction = jnp.array([0.0, 0.0, 1.0])
    for function in (policy.value, lambda x: policy.act(x, greedy=True)[0]):
        _, tangent = jax.jvp(function, (seen,), (direction,))
        difference = (function(seen + direction / 20) - function(seen - direction / 20)) * 10
        assert tangent == pytest.approx(difference, rel=0.02) and tangent != 0
    sample = jax.jit(lambda policy, key: policy.act(seen, key=key))
    assert sample(policy, jax.random.key(0)) != sample(policy, jax.random.key(1))
    with pytest.raises(sg.InputError, match="needs a key"):
        jax.jit(policy.act)(seen)


def test_the_sweep_example_finds_a_good_rate():
    assert len((EXAMPLES / "sweep.py").read_text().splitlines()) < 25
    returns = runpy.run_path(str(EXAMPLES / "sweep.py"))["returns"]
    assert returns.shape == (32,) and returns[0] < 40 and returns.max() > 200


def test_the_gymnasium_example_learns():
    policy = runpy.run_path(str(EXAMPLES / "gymnasium_loop.py"))["policy"]
    # It pushes the cart under a falling pole.
    assert policy.probabilities([[0, 0, -0.1, -1], [0, 0, 0.1, 1]])[:, 1] == pytest.approx(
        [0, 1], abs=0.2
    )
