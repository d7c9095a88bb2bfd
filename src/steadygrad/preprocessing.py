"""From raw steps to the normalised rollout, with values, that an estimator sees."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from steadygrad.batches import map_steps
from steadygrad.estimators.base import PerStep
from steadygrad.estimators.returns import discounted_sum
from steadygrad.policies.agent import Agent
from steadygrad.policies.normalizers import Normalizers
from steadygrad.policies.observations import Observation, from_origins, numbers, peaks
from steadygrad.rollout import Rollout
from steadygrad.schedules import Scalar
from steadygrad.spaces.task import Task


def update_normalizers(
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


def normalize(raw: Rollout, agent: Agent, gamma: Scalar, reset_at_reward: bool) -> Rollout:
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


def with_values(rollout: Rollout, agent: Agent, known: PerStep | None = None) -> Rollout:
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


def rollout_from_steps(
    agent: Agent, first_age: Int[Array, " envs"], steps: dict[str, Any], padded: bool
) -> Rollout:
    """From [time, envs] arrays as an environment gives them, which the agent chose actions for."""
    task, (time, envs) = agent.actor.task, steps["reward"].shape
    layout, valid, ended = (
        task.observations,
        steps["valid"],
        steps["terminated"] | steps["truncated"],
    )

    def rows(observations: Any) -> Observation:
        pairs = zip(layout.parts, layout.leaves(observations), strict=True)
        flat = [leaf.reshape(time * envs, *part.shape) for part, leaf in pairs]
        return from_origins(layout, agent.normalizers.origins, flat)

    def aged(age: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(step[1], 0, age + step[0]), age

    seen, last, mask = rows(steps.pop("observation")), rows(steps.pop("next")), steps["mask"]
    mask = task.legal(seen, None if mask is None else mask.reshape(time * envs, -1))
    seen, policy = jax.tree.map(
        lambda x: x.reshape(time, envs, *x.shape[1:]), (seen, agent.actor(agent.encode(seen), mask))
    )
    cut = (steps["truncated"].at[-1].set(True) & ~steps["terminated"]).ravel()
    return Rollout(
        **steps,
        observation=seen,
        policy=policy,
        age=jax.lax.scan(aged, first_age, (valid, ended))[1],
        last_observation=tuple(jnp.nan_to_num(part) for part in last),
        last_step=jnp.where(cut, jnp.arange(cut.size), cut.size),
        padded=padded,
    )


def example_rollout(agent: Agent, time: int, envs: int, padded: bool) -> Rollout:
    """Zeros in the shapes that an estimator will see."""
    task = agent.actor.task
    observation, mask = task.blank_observation(1), task.blank_mask(1)
    noise = jnp.zeros((1, task.noise_size), jnp.float32)
    _, action, policy, _ = jax.eval_shape(lambda: agent.decide(observation, mask, noise))  # type: ignore[arg-type]
    inputs = jax.eval_shape(lambda: agent.encode(observation))  # type: ignore[arg-type]

    def zeros(rows: Any, *batch: int) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((*batch, *x.shape[1:]), x.dtype), rows)

    numbers, flags = jnp.zeros((time, envs), jnp.float32), jnp.zeros((time, envs), bool)
    rows = {"observation": inputs, "mask": task.legal(observation, mask), "action": action}
    return Rollout(
        **zeros(rows | {"policy": policy}, time, envs),
        reward=numbers,
        terminated=flags,
        truncated=flags,
        valid=~flags,
        age=flags.astype(jnp.int32),
        last_observation=zeros(inputs, envs),
        last_step=jnp.zeros(envs, jnp.int32),
        padded=padded,
        normalizers=agent.normalizers,
        value=numbers,
        next_value=numbers,
    )
