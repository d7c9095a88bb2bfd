from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import spec_of

from steadygrad.batches import Samples
from steadygrad.estimators.base import Estimator, Terms
from steadygrad.estimators.psi import Shape
from steadygrad.estimators.qprop import QProp
from steadygrad.estimators.stein import Stein
from steadygrad.optim import MinibatchSGD, Optimizer
from steadygrad.randomness import as_key, key_table
from steadygrad.recipes import build
from steadygrad.updates.kl_penalty import KLPenalty
from steadygrad.updates.ppo import PPO
from steadygrad.updates.surrogate import Objective, Row
from steadygrad.updates.trpo import TRPO, fisher_product
from steadygrad.updates.vanilla import Vanilla

KEY = as_key(key_table(0)[0])
SMALL = "a2c:envs=5,horizon=60,hidden=5,optimizer=sgd"
CASES = {
    "categorical": ("CartPole-v1", SMALL),
    "gaussian": ("Pendulum-v1", SMALL),
    "stein": ("Pendulum-v1", f"{SMALL},control=stein,psi_hidden=8,psi_lr=1"),
    "pathwise": ("steadygrad/LQG-v0", f"{SMALL},weight=pathwise,psi_hidden=8,psi_minibatches=4"),
}


@cache
def prepared(case):
    """A state some updates in, so that its statistics and ψ are not trivial, and its next batch."""
    spec = spec_of(*CASES[case], steps=1500)
    state = spec.program.chunk(spec.fresh_state(0))[0]
    return (
        build.estimator(spec.recipe, spec.environment.task),
        state,
        spec.program.begin(state, None)[1],
    )


def objective_of(case, normalize="standard", terms=None):
    estimator, state, batch = prepared(case)
    rows = Row.from_rollout(batch.rollout, terms or batch.terms, normalize, discounted=False)
    return state.actor, Objective(
        estimator, state.estimator, Samples.from_rollout(batch.rollout, rows), 300
    )


def apply(rule, actor, objective):
    return jax.jit(lambda actor: rule.apply(actor, rule.init(), objective, KEY))(actor)


def policies(actor, objective):
    rows = objective.samples.rows
    return rows, actor.module(rows.step.observation)


@pytest.mark.parametrize("case", ["categorical", "gaussian"])
def test_the_ratio_starts_at_1_although_the_statistics_are_running(case):
    rows, policy = policies(*objective_of(case))
    assert_allclose(rows.ratio(policy), 1, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_every_rule_starts_from_the_estimators_gradient(case):
    actor, objective = objective_of(case)
    estimate = jax.jit(lambda: objective.estimate(actor, objective.samples))() / 300
    step = MinibatchSGD(Optimizer("sgd", 1.0))
    for rule in (Vanilla(step.optimizer), PPO(step, 0.2, None), KLPenalty(step, 0.01)):
        moved = apply(rule, actor, objective).actor.weights - actor.weights
        assert_allclose(moved, estimate, atol=2e-5)

    def gain(weights):
        rows, policy = policies(replace(actor, weights=weights), objective)
        return objective.gain(policy, rows).mean()

    assert_allclose(jax.jit(jax.grad(gain))(actor.weights), estimate, atol=2e-5)


def test_normalising_scales_the_correction_with_the_weight():
    actor, raw = objective_of("stein", "none")
    _, scaled = objective_of("stein", "scale")
    terms = prepared("stein")[2].terms
    assert np.abs(terms.extras.correction.gradient).mean() > 1e-3 * terms.advantage.std()
    estimates = [jax.jit(lambda o=o: o.estimate(actor, o.samples))() for o in (raw, scaled)]
    assert_allclose(estimates[0] / terms.advantage.std(), estimates[1], rtol=1e-3, atol=1e-3)


def test_clip_ascends_ppos_objective_as_it_is_usually_written():
    actor, objective = objective_of("gaussian")
    moved = replace(
        actor, weights=actor.weights + 0.1 * jax.random.normal(KEY, actor.weights.shape)
    )
    rows, policy = policies(moved, objective)
    assert 0.1 < (np.abs(rows.ratio(policy) - 1) > 0.1).mean() < 0.9

    def usual(weights):
        ratio = rows.ratio(moved.at(weights)(rows.step.observation))
        advantage = rows.advantage * rows.scale
        return jnp.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage).mean()

    stepped = apply(PPO(MinibatchSGD(Optimizer("sgd", 1.0)), 0.1, None), moved, objective).actor
    assert_allclose(stepped.weights - moved.weights, jax.grad(usual)(moved.weights), atol=2e-5)


def test_target_kl_stops_at_the_first_minibatch_beyond_it():
    sgd = MinibatchSGD(Optimizer("sgd", 1.0), epochs=3, minibatches=2)
    stopped, free = (apply(PPO(sgd, 0.2, kl), *objective_of("gaussian")) for kl in (1e-6, 1e6))
    assert (stopped.metrics["gradient_steps"], free.metrics["gradient_steps"]) == (1, 6)


def test_the_penalty_follows_the_kl():
    actor, objective = objective_of("gaussian")

    @jax.jit
    def update(target):
        return KLPenalty(MinibatchSGD(Optimizer("sgd", 0.1)), target).apply(
            actor, 1.0, objective, KEY
        )

    kl = float(update(1.0).metrics["kl"])
    assert_allclose([update(kl * factor).state for factor in (0.4, 1, 2.1)], [1.5, 1, 1 / 1.5])


@pytest.mark.parametrize("case", ["categorical", "gaussian"])
def test_the_fisher_product_matches_an_explicit_matrix(case):
    actor, objective = objective_of(case)
    step = objective.samples.rows.step

    def outputs(weights):
        policy = actor.at(weights)(step.observation)
        return jnp.hstack([policy.mean, policy.log_std, policy.log_probabilities.reshape(300, -1)])

    # In these coordinates the information is diagonal: 1/σ² for μ, 2 for log σ, and p for log p.
    old = step.policy
    information = np.hstack([old.std**-2, 2 + 0 * old.std, old.probabilities.reshape(300, -1)])
    jacobian = jax.jit(jax.jacrev(outputs))(actor.weights)
    matrix = np.einsum("noi,no,noj->ij", jacobian, information, jacobian) / 300
    vector = jax.random.normal(KEY, actor.weights.shape)
    product = jax.jit(lambda: fisher_product(actor, objective.samples, vector))()
    assert_allclose(product, matrix @ np.array(vector), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_an_accepted_trpo_step_keeps_to_its_limit(case):
    actor, objective = objective_of(case)
    update = jax.jit(lambda limit: TRPO(limit, 10, 1e-3).apply(actor, None, objective, KEY))
    for limit in (1e-3, 1e-2, 0.3):
        moved, _, metrics = update(limit)
        rows, policy = policies(moved, objective)
        assert metrics["step_fraction"] > 0
        assert 0 < rows.step.policy.kl(policy).mean() <= limit * 1.001


@pytest.mark.parametrize("weight", [0.0, np.nan])
def test_trpo_stays_put_without_a_usable_gradient(weight):
    actor, objective = objective_of("gaussian", "none", Terms(jnp.full((60, 5), weight)))
    moved, _, metrics = apply(TRPO(0.01, 10, 0.1), actor, objective)
    assert_array_equal(moved.weights, actor.weights)
    assert metrics["step_fraction"] == 0


def test_trpo_survives_logits_of_50():
    _, state, batch = prepared("categorical")
    certain = replace(state.actor, weights=state.actor.weights.at[-2:].set(jnp.array([50, -50])))
    spec = spec_of(*CASES["categorical"], steps=1500)
    batch = spec.program.begin(state._replace(actor=certain), None)[1]
    rows = Row.from_rollout(batch.rollout, batch.terms, "standard", discounted=False)
    objective = Objective(
        prepared("categorical")[0], None, Samples.from_rollout(batch.rollout, rows), 300
    )
    moved, _, metrics = apply(TRPO(0.01, 10, 0.1), certain, objective)
    assert np.isfinite(moved.weights).all() and metrics["kl"] <= 0.01


class Own(Estimator):
    """Overrides every method, and is not linear in its weight."""

    def init(self, example, key):
        return jnp.float32(2)

    def weigh(self, state, rollout):
        return Terms(rollout.reward + 1, advantage=rollout.value, extras=rollout.reward)

    def surrogate(self, state, policy, step):
        sampled = policy.log_prob(step.action) * jnp.tanh(step.terms.weight)
        return sampled + state * step.terms.extras * policy.mean.sum(-1)

    def gain(self, state, policy, step):
        return super().gain(state, policy, step) - policy.mean.sum(-1) ** 2

    def refit(self, state, rollout, terms, actor, key):
        return terms.weight.sum() + 2 * terms.advantage.sum() + 3 * terms.extras.sum()


class SameTerms(Estimator):
    weigh = Own.weigh


@pytest.mark.parametrize(
    ("control", "settings", "residual", "normalize"),
    [(Stein, ("mlp", "fitq", 1), 1.0, "standard"), (QProp, ("conservative", 300), 0.5, "episode")],
)
def test_a_control_variate_adds_the_same_to_any_estimator(control, settings, residual, normalize):
    _, state, batch = prepared("gaussian")
    rollout, actor = batch.rollout, state.actor
    moved = actor.at(actor.weights + 0.1 * jax.random.normal(KEY, actor.weights.shape))

    def controlled(base):
        return control(base, Shape((4,), "tanh"), MinibatchSGD(Optimizer()), residual, *settings)

    def outputs(estimator):
        state = estimator.init(rollout, KEY)
        terms = estimator.weigh(state, rollout)
        rows = Row.from_rollout(rollout, terms, normalize, discounted=False)
        objective = Objective(estimator, state, Samples.from_rollout(rollout, rows), 300)
        rows = objective.samples.rows
        policy = moved(rows.step.observation)
        values = jnp.stack([objective.surrogate(policy, rows), objective.gain(policy, rows)])
        return values, rows.advantage, estimator.refit(state, rollout, terms, actor.module, KEY)

    estimators = Own(), SameTerms(), controlled(Own()), controlled(SameTerms())
    own, plain, both, control_alone = jax.jit(lambda: [outputs(e) for e in estimators])()
    assert np.abs(own[0] - plain[0]).mean() > 0.01
    assert_allclose(both[0] - own[0], control_alone[0] - plain[0], rtol=1e-3, atol=1e-3)
    assert_allclose(both[1], own[1], atol=1e-6)
    assert_allclose(both[2].base, own[2], rtol=1e-5)
