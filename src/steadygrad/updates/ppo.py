"""PPO's clipped objective (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.compiling import chosen_if
from steadygrad.estimators.base import PerRow
from steadygrad.optim import MinibatchSGD, Scalar, TrainState
from steadygrad.policies.agent import Actor
from steadygrad.policies.distributions import Distribution
from steadygrad.updates.base import Updated, UpdateRule
from steadygrad.updates.surrogate import Objective, Row

Progress = tuple[TrainState[Actor], Bool[Array, ""], Int[Array, ""]]


@dataclass
class PPO(UpdateRule):
    """Ascends min(ρΨ, clip(ρ, 1 − ε, 1 + ε) Ψ).

    Its gradient is ρ · g while ρ has not moved past the limit in the direction that Â favours,
    and 0 beyond. Written that way, it holds for any estimate g, with a correction or without.
    """

    sgd: MinibatchSGD
    epsilon: Scalar
    target_kl: Scalar | None

    def apply(
        self, actor: TrainState[Actor], state: Any, objective: Objective, key: PRNGKeyArray
    ) -> Updated:
        def clipped(policy: Distribution, row: Row) -> PerRow:
            ratio = jax.lax.stop_gradient(row.ratio(policy))
            beyond = jnp.sign(row.advantage) * (ratio - 1) > self.epsilon
            return jnp.where(beyond, 0, ratio) * objective.surrogate(policy, row)

        def step(progress: Progress, minibatch: Samples) -> Progress:
            actor, _, steps = progress
            minibatches = self.sgd.minibatches
            gradient, kl = objective.loss_gradient(actor, minibatch, minibatches, clipped)
            moved = actor.apply_gradient(gradient, self.sgd.optimizer)
            if self.target_kl is None:
                return moved, jnp.bool(False), steps + 1
            stop = jnp.asarray(kl > self.target_kl)
            return chosen_if(stop, actor, moved), stop, steps + ~stop

        def step_unless_stopped(progress: Progress, minibatch: Samples) -> Progress:
            return jax.lax.cond(progress[1], lambda: progress, lambda: step(progress, minibatch))

        actor, _, steps = self.sgd.run(
            step if self.target_kl is None else step_unless_stopped,
            (actor, jnp.bool(False), jnp.int32(0)),
            objective.samples,
            key,
        )
        return Updated(actor, state, {"gradient_steps": steps})
