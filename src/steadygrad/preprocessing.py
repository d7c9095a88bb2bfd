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
from steadygrad.policies.memory import blank_memory, memory_size, step, unroll
from steadygrad.policies.normalizers import Normalizers
from steadygrad.policies.observations import Inputs, Observation, from_origins, numbers, peaks
from steadygrad.rollout import Memory, Rollout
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
    seen, last = agent.encode(raw.observation), agent.encode(raw.last_observation)
    if raw.memory is not None:
        seen, last = _with_memory(agent.actor.network, raw, seen, last, raw.memory)
    return replace(
        raw,
        observation=seen,
        mask=agent.actor.task.legal(raw.observation, raw.mask),
        last_observation=last,
        reward=raw.reward / agent.normalizers.reward_unit,
        terminated=raw.terminated | (reset_at_reward & (raw.reward != 0)),
        gamma=gamma,
        normalizers=agent.normalizers,
    )


def with_values(
    rollout: Rollout,
    agent: Agent,
    known: PerStep | None = None,
    memory: Float[Array, "envs size"] | None = None,
) -> Rollout:
    """With the critic's value of each step's observation and of the one after it.

    `memory` is the critic's before the first row. Without it, every episode begins there.
    """
    if agent.critic is None:
        zeros = jnp.zeros_like(rollout.reward)
        return replace(rollout, value=zeros, next_value=zeros)
    seen, last, states = rollout.observation, rollout.last_observation, None
    if known is None and (size := memory_size(agent.critic)):
        start = blank_memory(size, rollout.reward.shape[1]) if memory is None else memory
        outputs, states = unroll(agent.critic, seen, rollout.age == 0, start)  # type: ignore[arg-type]
        known, last = outputs[..., -1], _with_memory(agent.critic, rollout, seen, last, states)[1]
    if known is None:
        value = map_steps(rollout, agent.value, seen)
    else:
        value = jnp.where(rollout.valid, known, 0)
    next_value = rollout.following(value, agent.value(last))
    return replace(rollout, value=value, next_value=next_value, critic_memory=states)


def critic_inputs(rollout: Rollout) -> Inputs:
    """The rollout's inputs, with the critic's memory in place of the actor's."""
    states = rollout.critic_memory
    return rollout.observation._replace(
        memory=None if states is None else Memory(states, rollout.age == 0)
    )


def final_critic_memory(rollout: Rollout, critic: Any) -> Float[Array, "envs size"] | None:
    """What the critic carries into the next rollout."""
    if rollout.critic_memory is None:
        return None
    last_row = jax.tree.map(lambda rows: rows[-1], rollout.observation)
    return step(critic, last_row, rollout.critic_memory[-1])[1]


def _with_memory(
    network: Any,
    rollout: Rollout,
    seen: Inputs,
    last: Inputs,
    states: Float[Array, "time envs size"],
) -> tuple[Inputs, Inputs]:
    """Each step's inputs with its memory, and each last observation with that of the step after."""
    time, env = jnp.divmod(rollout.last_step.clip(max=rollout.reward.size - 1), states.shape[1])
    before, state = jax.tree.map(lambda rows: rows[time, env], (seen, states))
    after = Memory(step(network, before, state)[1], jnp.zeros(len(time), bool))  # type: ignore[arg-type]
    return seen._replace(memory=Memory(states, rollout.age == 0)), last._replace(memory=after)


def rollout_from_steps(
    agent: Agent, first_age: Int[Array, " envs"], steps: dict[str, Any], padded: bool, memory: Any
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

    def aged(age: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(row[1], 0, age + row[0]), age

    seen, last, mask = rows(steps.pop("observation")), rows(steps.pop("next")), steps["mask"]
    mask = task.legal(seen, None if mask is None else mask.reshape(time * envs, -1))
    age, inputs, states = jax.lax.scan(aged, first_age, (valid, ended))[1], agent.encode(seen), None

    def by_step(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(time, envs, *x.shape[1:]), tree)

    if agent.memory_size:
        start = blank_memory(agent.memory_size, envs) if memory is None else memory
        states = unroll(agent.actor.network, by_step(inputs), age == 0, start)[1]  # type: ignore[arg-type]
        inputs = inputs._replace(memory=Memory(states.reshape(time * envs, -1)))
    seen, policy = by_step((seen, agent.actor(inputs, mask)))
    cut = (steps["truncated"].at[-1].set(True) & ~steps["terminated"]).ravel()
    return Rollout(
        **steps,
        observation=seen,
        policy=policy,
        age=age,
        memory=states,
        last_observation=tuple(jnp.nan_to_num(part) for part in last),
        last_step=jnp.where(cut, jnp.arange(cut.size), cut.size),
        padded=padded,
    )


def example_rollout(agent: Agent, time: int, envs: int, padded: bool) -> Rollout:
    """Zeros in the shapes that an estimator will see."""
    task = agent.actor.task
    observation, mask = task.blank_observation(1), task.blank_mask(1)
    noise = jnp.zeros((1, task.noise_size), jnp.float32)
    _, action, policy, _, memory = jax.eval_shape(lambda: agent.decide(observation, mask, noise))  # type: ignore[arg-type]
    inputs = jax.eval_shape(lambda: agent.encode(observation))  # type: ignore[arg-type]
    if memory is not None:
        inputs = inputs._replace(memory=Memory(memory, jnp.zeros(1, bool)))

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
