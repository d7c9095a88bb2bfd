"""From a raw rollout to the one that an estimator sees."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples, map_steps
from steadygrad.estimators.base import PerStep
from steadygrad.estimators.returns import discounted_sum
from steadygrad.optim import MinibatchSGD, Scalar, TrainState
from steadygrad.policies.agent import Agent
from steadygrad.policies.normalizers import Normalizers
from steadygrad.policies.observations import numbers, peaks
from steadygrad.rollout import Rollout
from steadygrad.spaces.task import Task


def observe(
    normalizers: Normalizers,
    carried: Float[Array, " envs"],
    raw: Rollout,
    task: Task,
    gamma: Scalar,
) -> tuple[Normalizers, Float[Array, " envs"]]:
    """The running statistics after a rollout, and each environment's discounted return so far."""
    observations, returns, brightest, origins = normalizers
    valid = raw.valid.ravel()
    if observations is not None:
        rows = numbers(task.observations, raw.observation).reshape(len(valid), -1)
        observations = observations.update(rows, valid)
    if brightest is not None:
        brightest = jnp.maximum(brightest, peaks(task.observations, raw.observation))
    if returns is not None:
        # R_t = r_t + γ R_{t−1} is the usual discounted sum, run backwards in time.
        first = raw.age == 0
        reward = raw.reward.at[0].add(jnp.where(first[0], 0, gamma * carried))
        so_far = discounted_sum(reward[::-1], gamma, first[::-1])[::-1]
        returns, carried = returns.update(so_far.reshape(-1, 1), valid), so_far[-1]
    return Normalizers(observations, returns, brightest, origins), carried


def normalized(raw: Rollout, agent: Agent, gamma: Scalar, reset_at_reward: bool) -> Rollout:
    return replace(
        raw,
        observation=agent.encode(raw.observation),
        mask=agent.actor.task.legal(raw.observation, raw.mask),
        last_observation=agent.encode(raw.last_observation),
        reward=raw.reward / agent.normalizers.reward_unit,
        terminated=raw.terminated | (reset_at_reward & (raw.reward != 0)),
        gamma=gamma,
        normalizers=agent.normalizers,
    )


def valued(rollout: Rollout, agent: Agent, known: PerStep | None = None) -> Rollout:
    """With the critic's value of each step's observation and of the one after it."""
    if agent.critic is None:
        zeros = jnp.zeros_like(rollout.reward)
        return replace(rollout, value=zeros, next_value=zeros)
    if known is None:
        value = map_steps(rollout, agent.value, rollout.observation)
    else:
        value = jnp.where(rollout.valid, known, 0)
    next_value = rollout.following(value, agent.value(rollout.last_observation))
    return replace(rollout, value=value, next_value=next_value)


def fit_critic(
    critic: TrainState, rollout: Rollout, target: PerStep, sgd: MinibatchSGD, key: PRNGKeyArray
) -> TrainState:
    samples = Samples.from_rollout(rollout, (rollout.observation, target))
    return sgd.minimize(
        lambda network, rows: (network(rows[0])[:, 0] - rows[1]) ** 2, critic, samples, key
    )
