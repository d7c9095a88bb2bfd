"""The policy under measurement, with the V and the units that every row shares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from steadygrad import preprocessing
from steadygrad.meter.setup import MeterSetup
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Actor, Agent
from steadygrad.policies.flat import Flat
from steadygrad.policies.normalizers import Moments, Normalizers
from steadygrad.policies.observations import Inputs, numbers
from steadygrad.randomness import split
from steadygrad.rollout import Rollout


class _Preceded(eqx.Module):
    network: Any
    prepare: Callable[[Inputs], Inputs]

    def __call__(self, inputs: Inputs) -> Float[Array, "rows outputs"]:
        return self.network(self.prepare(inputs))


class FrozenPolicy(NamedTuple):
    """Estimators see inputs and rewards scaled by the fitting data, as they would in training.

    The policy must not change, so its network is preceded by the inverse of that scaling.
    """

    policy: Flat[Agent]
    critic: TrainState[Any]
    inputs: Moments  # of the numbers among the policy's inputs, which come before one-hot choices
    returns: Moments

    @classmethod
    def fresh(cls, setup: MeterSetup, stored: Flat[Agent] | None, key: PRNGKeyArray) -> Self:
        """Without a stored policy, it is the one that training starts from with this key."""
        agent = setup.architecture.build(split(key)[0], setup.shared.init_std)
        critic = MinibatchSGD().init(agent.critic)
        task = setup.environment.task
        features = numbers(task.observations, task.blank_observation()).size  # type: ignore[arg-type]
        policy = (stored.tree if stored else agent)._replace(critic=None)
        return cls(Flat.from_tree(policy), critic, Moments.empty(features), Moments.empty(1))

    def update(self, raw: Rollout, setup: MeterSetup) -> Self:
        """With the units that this batch too suggests, where the recipes normalise at all."""
        agent, shared, inputs, returns = self.policy.tree, setup.shared, self.inputs, self.returns
        if shared.normalize_observations:
            rows = agent.encode(raw.observation).vector[..., : len(inputs.mean)]
            inputs = inputs.update(rows.reshape(raw.valid.size, -1), raw.valid.ravel())
        if shared.normalize_rewards:
            start, task = jnp.zeros_like(raw.reward[0]), agent.actor.task
            seen, _ = preprocessing.update_normalizers(
                Normalizers(None, returns), start, raw, task, shared.gamma
            )
            returns = seen.returns or returns
        return self._replace(inputs=inputs, returns=returns)

    @property
    def agent(self) -> Agent:
        policy = self.policy.tree
        normalizers = policy.normalizers._replace(returns=self.returns)
        return Agent(policy.actor, self.critic.module, normalizers)

    @property
    def actor(self) -> Actor:
        """The policy as a function of scaled inputs."""
        actor = self.policy.tree.actor
        network = _Preceded(actor.network, lambda inputs: self._mapped(inputs, undo=True))
        return replace(actor, network=network)  # type: ignore[arg-type]

    def scaled(
        self, raw: Rollout, gamma: float, reset_at_reward: Bool[Array, ""] | bool
    ) -> Rollout:
        rollout = preprocessing.normalize(raw, self.agent, gamma, reset_at_reward)  # type: ignore[arg-type]
        seen, last = self._mapped(rollout.observation), self._mapped(rollout.last_observation)
        return replace(rollout, observation=seen, last_observation=last)

    def _mapped(self, inputs: Inputs, undo: bool = False) -> Inputs:
        """Unlike training's normaliser it is linear everywhere."""
        vector = inputs.vector
        mean, deviation = (
            jax.lax.broadcast_to_rank(jnp.pad(x, (0, vector.shape[-1] - len(x))), vector.ndim)
            for x in (self.inputs.mean, self.inputs.deviation)
        )
        unit = jnp.where(deviation > 0, deviation, 1)
        return inputs._replace(vector=vector * unit + mean if undo else (vector - mean) / unit)
