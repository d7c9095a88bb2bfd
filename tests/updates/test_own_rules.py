"""A user's update rule, optimiser or schedule trains as a built-in one does."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import learning_envs as envs
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from support import QUICK, TESTS, read_log

import steadygrad as sg

SPO = TESTS.parent / "examples" / "spo.py"
SMALL = {"envs": 8, "horizon": 16, "hidden": (8,), "epochs": 2}


def test_the_shipped_rule_learns_in_a_comparison_and_logs_its_metric():
    assert len(SPO.read_text().splitlines()) < 50
    result = sg.compare("CartPole-v1", "ppo:lr=0", f"ppo:update={SPO}:SPO", steps=30_000, seeds=1)
    assert result.rows[0].mean < 50 and result.rows[1].mean > 200
    assert 0 < read_log(result.runs[1], "metrics")["ratio_deviation"].mean() < 0.2


class Median(sg.updates.PPO):
    """A subclass whose critic learns the median."""

    def critic_loss(self, value, target, old_value):
        return jnp.abs(value - target)


class Lottery(envs.Steps):
    def step(self, state, action, key):
        return state, 10.0 * (jax.random.uniform(key) < 0.2), True


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.slow
def test_a_rule_replaces_the_critics_loss(shared):
    def value(update):
        recipe = sg.Recipe("ppo", update=update, lr=(0.01, 0), shared_trunk=shared, **SMALL)
        return sg.train(Lottery(), recipe, steps=20_000).policy.value([0])

    assert (value(Median()), value("clip")) == pytest.approx((0, 2), abs=0.3)


@dataclass
class Counting(sg.UpdateRule):
    name: str = "batches"

    def init(self):
        return jnp.int8(0)

    def update(self, state, actor, surrogate, key):
        return super().update(state + 1, actor, surrogate, key)._replace(metrics={self.name: state})


@pytest.mark.slow
def test_a_rule_keeps_its_state_and_any_estimator_fits_it():
    def train(update):
        recipe = sg.Recipe.parse(QUICK).replace(update=update, control="stein", psi_hidden=(4,))
        return read_log(sg.train("Pendulum-v1", recipe, steps=160), "metrics")

    own, vanilla = train(Counting()), train("plain")
    assert own["batches"].tolist() == [0, 1, 2, 3, 4]
    assert_allclose(own["entropy"], vanilla["entropy"], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"update": Counting("return")}, "metric 'return'"),
        ({"update": "os:getcwd"}, "subclass of steadygrad.UpdateRule"),
        ({"update": "sac"}, "update=sac is not valid"),
        ({"update": Counting(), "clip": 0.1}, "the update rule is your own"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(sg.InputError, match=message):
        sg.train("CartPole-v1", sg.Recipe("ppo", **SMALL, **settings), steps=128)


OPTIMIZERS = {
    "line search": optax.lbfgs(),
    "needs the loss": optax.chain(optax.adam(0.02), optax.contrib.reduce_on_plateau(patience=999)),
    "accumulates": optax.MultiSteps(optax.adam(0.05), 2),
    "needs matrices": optax.contrib.muon(0.05),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.slow
def test_any_optax_optimiser(kind):
    recipe = sg.Recipe("ppo", optimizer=OPTIMIZERS[kind], **SMALL)
    assert sg.train("steadygrad/Bandit-v0", recipe, steps=4000).score > 0.9


@pytest.mark.slow
def test_an_optax_schedule_counts_optimiser_steps_for_a_rate_and_updates_otherwise():
    lr, std = optax.cosine_decay_schedule(0.01, 16), optax.linear_schedule(0.5, 0.1, 4)
    recipe = sg.Recipe("ppo", lr=lr, std=std, minibatches=2, **SMALL)
    metrics = read_log(sg.train("Pendulum-v1", recipe, steps=512), "metrics")
    assert_allclose(metrics["lr"], [lr(4 * update) for update in range(4)], rtol=1e-4)
    stds = np.exp(metrics["entropy"]) / np.sqrt(2 * np.pi * np.e)
    assert_allclose(stds, [0.5, 0.4, 0.3, 0.2], rtol=1e-3)
