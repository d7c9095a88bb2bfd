"""Every estimator on the exact problems: the unbiased pass, and the biased are caught.

V and ψ are small and fitted briefly, so that they are wrong. That must not bias the unbiased.
"""

import jax
import jax.numpy as jnp
import pytest

import steadygrad as sg
from steadygrad.estimators.reinforce import Reinforce


class NotDetached(Reinforce):
    """G − Σ_a π(a) q(a), with the gradient left to flow through that π."""

    def surrogate(self, state, policy, step):
        return policy.log_prob(step.action) * (step.terms.weight - policy.probabilities[:, 0, 0])


class NoCorrection(Reinforce):
    """A baseline that depends on the action, without Stein's term."""

    def weigh(self, state, rollout):
        terms = super().weigh(state, rollout)
        return terms._replace(
            weight=terms.weight - 0.2 * jnp.tanh(rollout.action.continuous[..., 0])
        )


class Halves(sg.Estimator):
    """Unbiased only if its surrogate and extras are used."""

    whole_episodes = True

    def weigh(self, state, rollout):
        return sg.Terms(rollout.reward / 2, extras=rollout.reward / 2)

    def surrogate(self, state, policy, step):
        return policy.log_prob(step.action) * (step.terms.weight + step.terms.extras)


@pytest.fixture
def quick_compilation():
    """Many rows on little data spend nearly all of their time in XLA's optimiser."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def value(**settings):
    return {"baseline": "value", **settings}


def control(name, **settings):
    return value(control=name, psi_hidden="8", critic_hidden="8", **settings)


def stein(psi, fit, **settings):
    return control("stein", psi=psi, fit=fit, **settings)


def battery(env, unbiased, biased, shared, **options):
    recipes = [sg.Recipe("reinforce", **shared, **own) for own in unbiased + biased]
    reading = sg.variance(f"steadygrad/{env}-v0", recipes, split=0, **options)
    assert reading.to_json()["target"]["exact"]
    caught = [row["name"] for row in reading.rows if row["p_value"] <= 0.01]
    assert caught == [str(recipe) for recipe in recipes[len(unbiased) :]]
    # Passing means something only if a bias well short of the gradient would have been found.
    for row in reading.rows[: len(unbiased)]:
        assert row["detectable_bias"] < 0.15 * reading.target_size.value
    return reading


@pytest.mark.slow
def test_bandit():
    unbiased = [{"baseline": "loo"}, {"baseline": "running"}, {}]
    biased = [{"baseline": "mean"}, {"estimator": NotDetached()}]
    reading = battery(
        "Bandit", unbiased, biased, {"hidden": "none", "batch_episodes": 3}, fit_steps=600
    )
    # Each of the two logits has gradient ±1/4, variance 1/16 a sample, and loses a third to `mean`.
    assert reading.target_size.value**2 == pytest.approx(2 / 16)
    for estimate, known in (reading.scores[2].variance, 2 / 48), (reading.scores[3].bias2, 2 / 144):
        assert abs(estimate.value - known) < estimate.high - estimate.low


@pytest.mark.slow
def test_gaussian_bandit(quick_compilation):
    unbiased = [
        *(stein(psi, "fitq", order=1) for psi in ("linear", "quadratic")),
        *(stein(psi, "minvar", order=2) for psi in ("linear", "quadratic", "mlp")),
        stein("mlp", "fitq", order=1),
        control("qprop", eta="one"),
        {"estimator": Halves(), "control": "stein", "psi_hidden": "8"},
        control("trajectory"),
    ]
    biased = [
        control("qprop", eta="conservative"),
        control("qprop", eta="aggressive"),
        stein("linear", "fitq", residual=0.5),  # a line cannot fit this reward
        {"estimator": NoCorrection()},
    ]
    options = {"batch_episodes": 256, "batches": 512, "fit_steps": 20_000}
    battery("GaussianBandit", unbiased, biased, {"hidden": "none", "init_std": 0.7}, **options)


def test_chain(quick_compilation):
    unbiased = [
        {"weight": "total"},
        {"baseline": "loo"},
        {"weight": "gae", "lam": 1},
        stein("mlp", "fitq"),
        stein("mlp", "minvar"),
        control("trajectory"),
    ]
    biased = [
        {"weight": "gae", "lam": 0.5, "critic_lr": 1e-9, "critic_hidden": "8"},  # the V of all rows
        {"weight": "td"},
        {"weight": "q", "psi_hidden": "8"},
        {"weight": "advantage", "psi_hidden": "8"},
        {"reset_at_reward": True},
    ]
    shared = {"hidden": "8", "gamma": 0.9, "discount_gradient": True}
    battery("Chain", unbiased, biased, shared, batch_episodes=128, batches=160, fit_steps=10_000)


@pytest.mark.slow
def test_lqg_where_trajectory_cuts_the_error_tenfold():
    unbiased = [value(), value(control="trajectory")]
    reading = battery("LQG", unbiased, [], {"hidden": "none", "init_std": 0.3})
    assert reading.scores[1].cut.low > 10
    assert reading.spent.value_steps + reading.spent.psi_steps <= 1_000_000
