"""Gradient steps at replayed states, which the pathwise gradient allows: it draws new actions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from steadygrad.estimators.base import PerRow
from steadygrad.estimators.pathwise import Pathwise
from steadygrad.estimators.replay import MINIBATCH, Transition
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.randomness import split
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Objective


@dataclass
class OffPolicy(UpdateRule):
    sgd: MinibatchSGD
    warm_up: int  # steps that Q learns from before the policy trusts it

    def apply(
        self, actor: TrainState[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated:
        estimator, critics = objective.estimator, objective.state
        assert isinstance(estimator, Pathwise)
        steps = self.sgd.epochs * self.sgd.minibatches
        keys, shape = split(key, (steps, 2)), (MINIBATCH, len(estimator.limits))

        def step(number: Int[Array, ""], actor: TrainState[Actor]) -> TrainState[Actor]:
            noise = jax.random.normal(keys[number, 0], shape, jnp.float32)

            def loss(module: Actor, row: Transition) -> tuple[PerRow, None]:
                policy = module(row.observation)
                action = policy.mean + policy.std * noise
                uphill = estimator.uphill(critics, row.observation, action)
                # The slope's size changes as Q learns, and would change the bonus's share.
                gain = (action * uphill).sum(-1) / (jnp.sqrt((uphill**2).mean()) + 1e-12)
                return -gain - objective.entropy * policy.entropy(), None

            minibatch = critics.recall(keys[number, 1])
            gradient = actor.gradient(loss, minibatch)[0] / minibatch.size
            return actor.apply_gradient(gradient, self.sgd.optimizer)

        steps_now = steps * (critics.replay.filled >= self.warm_up)
        actor = jax.lax.fori_loop(0, steps_now, step, actor)
        return Updated(actor, state, {"gradient_steps": steps_now})
