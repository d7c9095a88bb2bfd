"""Q-Prop (Gu et al. 2017): g = u · (Â − ηĀ) + η · ∇θμ · ∇aQ, with Ā = ∇aQ(s, μ) · (a − μ)."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.estimators.base import PerRow, PerStep
from steadygrad.estimators.control import ControlVariate, Correction
from steadygrad.estimators.psi import Mlp, slope
from steadygrad.estimators.replay import Replay, Transition
from steadygrad.policies.agent import Actor
from steadygrad.policies.trainable import Trainable
from steadygrad.randomness import split
from steadygrad.rollout import Rollout
from steadygrad.samples import map_steps

TARGET_RATE = 0.02


class OffPolicyCritic(NamedTuple):
    q: Trainable[Mlp]
    target: Float[Array, " weights"]
    replay: Replay


@dataclass
class QProp(ControlVariate):
    """η = 1 adds no bias. The other two rules depend on the sample, and do."""

    eta: Literal["one", "conservative", "aggressive"]
    replay_size: int

    def init_control(self, example: Rollout, key: PRNGKeyArray) -> OffPolicyCritic:
        q = Trainable.of(Mlp(example, self.shape, key), self.descent.optimizer)
        return OffPolicyCritic(q, q.weights, Replay.empty(example, self.replay_size))

    def control(
        self, state: OffPolicyCritic, rollout: Rollout, advantage: PerStep
    ) -> tuple[PerStep, Correction]:
        policy = rollout.policy
        tangent = map_steps(
            rollout,
            lambda rows: slope(state.q.module(*rows), rows[1].mean),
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
        replay = state.replay.including(rollout)

        def step(critic: tuple[Any, Any], key: PRNGKeyArray) -> tuple[tuple[Any, Any], None]:
            q, target = critic

            def loss(model: Mlp, row: Transition) -> tuple[PerRow, None]:
                policy = actor(row.later)
                later = q.at(target)(row.later, policy)(policy.mean)
                now = model(row.observation, policy)(row.action)
                return row.acted * (row.reward + row.discount * later - now) ** 2, None

            minibatch = replay.sample(key)
            q = q.descend(q.gradient(loss, minibatch)[0] / minibatch.size, self.descent.optimizer)
            return (q, target + TARGET_RATE * (q.weights - target)), None

        keys = split(key, self.descent.epochs * self.descent.minibatches)
        (q, target), _ = jax.lax.scan(step, (state.q, state.target), keys)
        return OffPolicyCritic(q, target, replay)
