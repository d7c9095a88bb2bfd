"""Q-Prop (Gu et al. 2017): g = u · (Â − ηĀ) + η · ∇θμ · ∇aQ, with Ā = ∇aQ(s, μ) · (a − μ)."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import map_steps
from steadygrad.estimators.base import PerRow, PerStep
from steadygrad.estimators.control_variate import ControlVariate, Correction
from steadygrad.estimators.psi import Mlp, gradient_of
from steadygrad.estimators.replay import Replay, Transition
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Actor
from steadygrad.randomness import split
from steadygrad.rollout import Rollout

TARGET_RATE = 0.02


class OffPolicyCritic(NamedTuple):
    q: TrainState[Mlp]
    target: Float[Array, " weights"]
    replay: Replay


@dataclass
class QProp(ControlVariate):
    """η = 1 adds no bias. The other two rules depend on the sample, and do."""

    eta: Literal["one", "conservative", "aggressive"]
    replay_size: int

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> OffPolicyCritic:
        q = TrainState.create(Mlp(example, self.shape, key), self.sgd.optimizer)
        return OffPolicyCritic(q, q.weights, Replay.empty(example, self.replay_size))

    def control(
        self, state: OffPolicyCritic, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
        policy = rollout.policy
        tangent = map_steps(
            rollout,
            lambda rows: gradient_of(state.q.module(*rows), rows[1].mean),
            (rollout.observation, policy),
        )
        linear = (tangent * (rollout.action.continuous - policy.mean)).sum(-1)
        agreement = jnp.sign(advantage * linear)
        eta = {
            "one": jnp.ones_like(linear),
            "conservative": jnp.maximum(agreement, 0),
            "aggressive": agreement,
        }[self.eta]
        flat, no_table = jnp.zeros_like(tangent), jnp.zeros_like(policy.log_probabilities)
        return eta * linear, Correction(eta[..., None] * tangent, flat, no_table)

    def refit_control(
        self,
        state: OffPolicyCritic,
        rollout: Rollout,
        advantage: PerStep,
        actor: Actor,
        key: PRNGKeyArray,
    ) -> OffPolicyCritic:
        """TD(0) on replayed steps, toward a slowly moving copy of Q."""
        replay = state.replay.add(rollout)

        def step(critic: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], None]:
            q, target = critic

            def loss(model: Mlp, row: Transition) -> tuple[PerRow, None]:
                policy = actor(row.later)
                later = q.at(target)(row.later, policy)(policy.mean)
                now = model(row.observation, policy)(row.action)
                return row.acted * (row.reward + row.discount * later - now) ** 2, None

            minibatch = replay.sample(key)
            q = q.apply_gradient(
                q.gradient(loss, minibatch)[0] / minibatch.size, self.sgd.optimizer
            )
            return (q, target + TARGET_RATE * (q.weights - target)), None

        keys = split(key, self.sgd.epochs * self.sgd.minibatches)
        (q, target), _ = jax.lax.scan(step, (state.q, state.target), keys)
        return OffPolicyCritic(q, target, replay)
