"""Gradient steps at replayed states, which the pathwise gradient allows: it draws new actions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from steadygrad.errors import InputError
from steadygrad.estimators.base import PerRow
from steadygrad.estimators.pathwise import Pathwise
from steadygrad.estimators.replay import MINIBATCH, Transition
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor
from steadygrad.randomness import split
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import StepTotals, Surrogate

Carry = tuple[TrainState[Actor], StepTotals]


class OffPolicy(UpdateRule, eqx.Module):
    """Ascends Q(s, μ + σξ) at replayed states, once Q has learned from `warm_up` steps."""

    warm_up: int = eqx.field(default=10_000, static=True)

    def update(
        self, state: Any, actor: TrainState[Actor], surrogate: Surrogate, key: PRNGKeyArray
    ) -> Updated:
        estimator, q, sgd = surrogate.estimator, surrogate.state, surrogate.sgd
        if not isinstance(estimator, Pathwise):
            raise InputError("The off-policy rule needs the pathwise estimator.")
        steps = sgd.epochs * sgd.minibatches
        keys, shape = split(key, (steps, 2)), (MINIBATCH, len(estimator.limits))

        def step(number: Int[Array, ""], carry: Carry) -> Carry:
            actor, totals = carry
            noise = jax.random.normal(keys[number, 0], shape, jnp.float32)

            def loss(module: Actor, rows: Transition) -> tuple[PerRow, PerRow]:
                policy = module(rows.observation)
                action = policy.mean + policy.std * noise
                gradient = estimator.action_gradient(q, rows.observation, action)
                # The size of ∇aQ changes as Q learns, and would change the entropy bonus's share.
                gain = (action * gradient).sum(-1) / (jnp.sqrt((gradient**2).mean()) + 1e-12)
                return -gain - surrogate.entropy * policy.entropy(), gain

            actor, gain, norm = sgd.step(actor, loss, estimator.sample(q, keys[number, 1]))
            return actor, totals.add(-gain / MINIBATCH, norm)

        steps_now = steps * (q.replay.filled >= min(self.warm_up, estimator.replay))
        actor, totals = jax.lax.fori_loop(0, steps_now, step, (actor, StepTotals.empty()))
        return Updated(actor, state, totals.metrics)
