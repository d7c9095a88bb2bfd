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
from steadygrad.estimators.psi import PsiLayers
from steadygrad.estimators.qprop import QProp
from steadygrad.estimators.stein import Stein
from steadygrad.optim import MinibatchSGD
from steadygrad.randomness import as_key, key_table
from steadygrad.updates.ppo import PPO, KLPenalty
from steadygrad.updates.surrogate import Sample, Surrogate
from steadygrad.updates.trpo import TRPO
from steadygrad.updates.vanilla import Vanilla

KEY = as_key(key_table(0)[0])
SMALL = "a2c:envs=5,horizon=60,hidden=5,optimizer=sgd"
SGD = MinibatchSGD(1.0, optimizer="sgd")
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
    state = spec.program.chunk(spec.numbers, spec.fresh_state(0))[0]
    return (
        spec.algorithm.at().estimator,
        state,
        spec.program.prepare(spec.numbers, state, None)[1],
    )


def surrogate_of(case, normalize="standard", terms=None):
    estimator, state, batch = prepared(case)
    rows = Sample.from_rollout(batch.rollout, terms or batch.terms, normalize, discounted=False)
    return state.actor, Surrogate(
        estimator, state.estimator, Samples.from_rollout(batch.rollout, rows), 300, SGD
    )


def apply(rule, actor, surrogate):
    return jax.jit(lambda actor: rule.update(rule.init(), actor, surrogate, KEY))(actor)


def policies(actor, surrogate):
    rows = surrogate.samples.rows
    return rows, actor.module(rows.observation)


@pytest.mark.parametrize("case", ["categorical", "gaussian"])
@pytest.mark.slow_except("gaussian")
def test_the_ratio_starts_at_1_although_the_statistics_are_running(case):
    rows, policy = policies(*surrogate_of(case))
    assert_allclose(rows.ratio(policy), 1, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_every_rule_starts_from_the_estimators_gradient(case):
    actor, surrogate = surrogate_of(case)
    estimate = jax.jit(lambda: surrogate.estimate(actor, surrogate.samples))() / 300
    for rule in (Vanilla(), PPO(), KLPenalty()):
        moved = apply(rule, actor, surrogate).actor.weights - actor.weights
        assert_allclose(moved, estimate, atol=2e-5)

    def gain(weights):
        rows, policy = policies(replace(actor, weights=weights), surrogate)
        return surrogate.gain(policy, rows).mean()

    assert_allclose(jax.jit(jax.grad(gain))(actor.weights), estimate, atol=2e-5)


def test_normalising_scales_the_correction_with_the_weight():
    actor, raw = surrogate_of("stein", "none")
    _, scaled = surrogate_of("stein", "scale")
    terms = prepared("stein")[2].terms
    assert np.abs(terms.extras.correction.gradient).mean() > 1e-3 * terms.advantage.std()
    estimates = [jax.jit(lambda o=o: o.estimate(actor, o.samples))() for o in (raw, scaled)]
    assert_allclose(estimates[0] / terms.advantage.std(), estimates[1], rtol=1e-3, atol=1e-3)


def test_clip_ascends_ppos_objective_as_it_is_usually_written():
    actor, surrogate = surrogate_of("gaussian")
    moved = replace(
        actor, weights=actor.weights + 0.1 * jax.random.normal(KEY, actor.weights.shape)
    )
    rows, policy = policies(moved, surrogate)
    assert 0.1 < (np.abs(rows.ratio(policy) - 1) > 0.1).mean() < 0.9

    def usual(weights):
        ratio = rows.ratio(moved.at(weights)(rows.observation))
        advantage = rows.advantage
        return jnp.minimum(ratio * advantage, ratio.clip(0.9, 1.1) * advantage).mean()

    stepped = apply(PPO(0.1), moved, surrogate).actor
    assert_allclose(stepped.weights - moved.weights, jax.grad(usual)(moved.weights), atol=2e-5)


def test_target_kl_stops_at_the_first_minibatch_beyond_it():
    actor, surrogate = surrogate_of("gaussian")
    surrogate = replace(surrogate, sgd=MinibatchSGD(1.0, 3, 2, "sgd"))
    stopped, free = (apply(PPO(0.2, kl), actor, surrogate) for kl in (1e-6, 1e6))
    assert (stopped.metrics["gradient_steps"], free.metrics["gradient_steps"]) == (1, 6)


def test_the_penalty_follows_the_kl():
    actor, surrogate = surrogate_of("gaussian")

    @jax.jit
    def update(target):
        return KLPenalty(target).update(
            1.0, actor, replace(surrogate, sgd=replace(SGD, lr=0.1)), KEY
        )

    kl = float(update(1.0).metrics["kl"])
    assert_allclose([update(kl * factor).state for factor in (0.4, 1, 2.1)], [1.5, 1, 1 / 1.5])


@pytest.mark.parametrize("case", ["categorical", "gaussian"])
def test_the_fisher_product_matches_an_explicit_matrix(case):
    actor, surrogate = surrogate_of(case)
    step = surrogate.samples.rows.step

    def outputs(weights):
        policy = actor.at(weights)(step.observation)
        return jnp.hstack([policy.mean, policy.log_std, policy.log_probabilities.reshape(300, -1)])

    # In these coordinates the information is diagonal: 1/σ² for μ, 2 for log σ, and p for log p.
    old = step.policy
    information = np.hstack([old.std**-2, 2 + 0 * old.std, old.probabilities.reshape(300, -1)])
    jacobian = jax.jit(jax.jacrev(outputs))(actor.weights)
    matrix = np.einsum("noi,no,noj->ij", jacobian, information, jacobian) / 300
    vector = jax.random.normal(KEY, actor.weights.shape)
    product = jax.jit(lambda: surrogate.fisher_product(actor, vector))()
    assert_allclose(product, matrix @ np.array(vector), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_an_accepted_trpo_step_keeps_to_its_limit(case):
    actor, surrogate = surrogate_of(case)
    update = jax.jit(lambda limit: TRPO(limit, 10, 1e-3).update(None, actor, surrogate, KEY))
    for limit in (1e-3, 1e-2, 0.3):
        moved, _, metrics = update(limit)
        rows, policy = policies(moved, surrogate)
        assert metrics["step_fraction"] > 0
        assert 0 < rows.policy.kl(policy).mean() <= limit * 1.001


@pytest.mark.parametrize("weight", [0.0, np.nan])
def test_trpo_stays_put_without_a_usable_gradient(weight):
    actor, surrogate = surrogate_of("gaussian", "none", Terms(jnp.full((60, 5), weight)))
    moved, _, metrics = apply(TRPO(0.01, 10, 0.1), actor, surrogate)
    assert_array_equal(moved.weights, actor.weights)
    assert metrics["step_fraction"] == 0


def test_trpo_survives_logits_of_50():
    _, state, batch = prepared("categorical")
    certain = replace(state.actor, weights=state.actor.weights.at[-2:].set(jnp.array([50, -50])))
    spec = spec_of(*CASES["categorical"], steps=1500)
    batch = spec.program.prepare(spec.numbers, state._replace(actor=certain), None)[1]
    rows = Sample.from_rollout(batch.rollout, batch.terms, "standard", discounted=False)
    surrogate = Surrogate(
        prepared("categorical")[0], None, Samples.from_rollout(batch.rollout, rows), 300, SGD
    )
    moved, _, metrics = apply(TRPO(0.01, 10, 0.1), certain, surrogate)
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
        return control(base, residual, PsiLayers((4,), "tanh"), MinibatchSGD(), *settings)

    def outputs(estimator):
        state = estimator.init(rollout, KEY)
        terms = estimator.weigh(state, rollout)
        rows = Sample.from_rollout(rollout, terms, normalize, discounted=False)
        surrogate = Surrogate(estimator, state, Samples.from_rollout(rollout, rows), 300, SGD)
        rows = surrogate.samples.rows
        policy = moved(rows.observation)
        values = jnp.stack([surrogate.value(policy, rows), surrogate.gain(policy, rows)])
        return values, rows.advantage, estimator.refit(state, rollout, terms, actor.module, KEY)

    estimators = Own(), SameTerms(), controlled(Own()), controlled(SameTerms())
    own, plain, both, control_alone = jax.jit(lambda: [outputs(e) for e in estimators])()
    assert np.abs(own[0] - plain[0]).mean() > 0.01
    assert_allclose(both[0] - own[0], control_alone[0] - plain[0], rtol=1e-3, atol=1e-3)
    assert_allclose(both[1], own[1], atol=1e-6)
    assert_allclose(both[2].base, own[2], rtol=1e-5)
