"""Rollouts from a compiled environment, inside the compiled training step."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from steadygrad.compiling import scan_while
from steadygrad.envs.batch_shape import NEVER, BatchShape
from steadygrad.envs.jax.base import CompiledEnv, take_step
from steadygrad.policies.actions import draw_noise
from steadygrad.policies.agent import Agent
from steadygrad.policies.memory import blank_memory, forgotten
from steadygrad.policies.observations import Observation, from_origins
from steadygrad.randomness import is_key, split
from steadygrad.rollout import Rollout
from steadygrad.spaces.task import Task


class Position(NamedTuple):
    """Where each environment stands between rollouts."""

    state: Any
    age: Int[Array, " envs"]
    cutoff: Int[Array, " envs"] | None = None  # the age at which to cut a first episode short
    memory: Float[Array, "envs size"] | None = None  # the actor's


@dataclass(frozen=True)
class CompiledSampler:
    env: CompiledEnv
    task: Task
    batch_shape: BatchShape

    def start(self, key: PRNGKeyArray, memory_size: int = 0) -> Position:
        envs = self.batch_shape.num_envs
        memory = blank_memory(memory_size, envs)
        return Position(self._fresh(key, envs), jnp.zeros(envs, jnp.int32), None, memory)

    def collect(
        self, agent: Agent, position: Position, action_key: PRNGKeyArray, env_key: PRNGKeyArray
    ) -> tuple[Rollout, Position]:
        """The next batch. Whole episodes start from `position` and leave fresh ones behind."""
        num_envs, horizon, whole = (
            self.batch_shape.num_envs,
            self.batch_shape.horizon,
            self.batch_shape.whole_episodes,
        )
        limit = horizon if whole else self.task.time_limit or NEVER
        # Random numbers are far cheaper drawn all at once than step by step.
        reset_key, step_key = split(env_key)
        noise = jnp.asarray(draw_noise(self.task, action_key, horizon, num_envs))
        step_keys = split(step_key, (horizon, num_envs))
        restarts = None if whole else self._fresh(reset_key, horizon, num_envs)

        def observe(state: Any) -> Observation:
            layout, seen = self.task.observations, jax.vmap(self.env.observe)(state)
            return from_origins(layout, agent.normalizers.origins, layout.leaves(seen))

        def step(carry: Any, t: Int[Array, ""]) -> tuple[Any, dict[str, Any]]:
            (state, age, cutoff, memory), playing, at_limit = carry
            observation, mask = observe(state), jax.vmap(self.env.action_mask)(state)
            mask = None if mask is None else mask.astype(bool)
            command, action, policy, value, kept = agent.decide(observation, mask, noise[t], memory)
            after, reward, terminated, info = self._step(state, command, step_keys[t])
            truncated = age + 1 >= (limit if cutoff is None else jnp.minimum(limit, cutoff))
            row = {"observation": observation, "mask": mask, "action": action, "policy": policy}
            row |= {"reward": reward, "terminated": terminated, "age": age, "value": value}
            row |= {"info": info, "memory": memory}
            if whole:  # the state after a termination is never looked at, and may be unusable
                after = _where(playing & ~terminated, after, state)
                still_playing = playing & ~(terminated | truncated)
                return (Position(after, age + 1, None, kept), still_playing, at_limit), row

            # An environment is truncated at most once in any `limit` steps, so one slot each does.
            def keep(slots: Array, last: Array) -> Array:
                slot = _where(truncated & ~terminated, last, slots[t // limit])
                # `.at[]` would scatter, and XLA cannot make one function of a loop that does.
                return jax.lax.dynamic_update_index_in_dim(slots, slot, t // limit, 0)

            at_limit = jax.tree.map(keep, at_limit, observe(after))
            ended = terminated | truncated
            state = _where(ended, jax.tree.map(lambda x: x[t], restarts), after)
            cutoff = None if cutoff is None else jnp.where(ended, NEVER, cutoff)
            position = Position(state, jnp.where(ended, 0, age + 1), cutoff, forgotten(kept, ended))
            return (position, playing, at_limit), row

        stretches = 0 if whole else -(-horizon // limit)
        if position.memory is None:
            position = position._replace(memory=blank_memory(agent.memory_size, num_envs))
        carry = position, jnp.ones(num_envs, bool), self.task.blank_observation(stretches, num_envs)
        cutoff = position.cutoff
        (position, _, at_limit), rows, _ = scan_while(
            lambda carry: carry[1].any() if whole else True, step, carry, horizon
        )

        valid = jnp.ones((horizon, num_envs), bool)
        if whole:
            valid = jnp.cumsum(rows["terminated"], 0) - rows["terminated"] == 0
            rows["reward"] = jnp.where(valid, rows["reward"], 0)
            rows["terminated"] &= valid
        truncated, staggered = valid & (rows["age"] + 1 >= limit), None
        if cutoff is not None:
            # In the episode under way at the start, the age grows by one in each row.
            first = rows["age"] == rows["age"][:1] + jnp.arange(horizon)[:, None]
            staggered = first & (rows["age"] + 1 == cutoff[None]) & ~rows["terminated"]
            truncated |= staggered
        last_observation = jax.tree.map(
            lambda slots, now: jnp.concatenate([slots, now[None]]).reshape(-1, *now.shape[1:]),
            at_limit,
            observe(position.state),
        )
        rollout = Rollout(
            **rows,
            truncated=truncated,
            valid=valid,
            last_observation=last_observation,
            last_step=_last_steps(truncated, stretches, limit),
            padded=whole,
            staggered=staggered,
        )
        return rollout, self.start(reset_key, agent.memory_size) if whole else position

    def _fresh(self, key: PRNGKeyArray, *batch: int) -> Any:
        reset = self.env.reset
        for _ in batch:
            reset = jax.vmap(reset)
        # The state's types must not change on the first step, as weakly typed constants would.
        return jax.tree.map(
            lambda x: x if is_key(x) else x.astype(x.dtype), reset(split(key, batch))
        )

    def _step(self, state: Any, command: Observation, keys: PRNGKeyArray) -> tuple[Any, ...]:
        action = self.task.actions.nest(command)
        step = jax.vmap(partial(take_step, self.env))
        after, reward, terminated, info = step(state, action, keys)
        reward, terminated = jnp.ravel(reward).astype(jnp.float32), jnp.ravel(terminated)
        return after, reward, terminated.astype(bool), info


def _last_steps(
    truncated: Bool[Array, "time envs"], stretches: int, limit: int
) -> Int[Array, " slots"]:
    """The flat index of the truncation in each stretch of `limit` steps, then of the last row."""
    unused, (time, num_envs) = truncated.size, truncated.shape
    index = jnp.arange(unused).reshape(time, num_envs)
    stretch = jnp.arange(time) // limit
    at_limit = jax.ops.segment_min(jnp.where(truncated, index, unused), stretch, stretches)
    # One truncated in the last row has already restarted, unless it plays a single episode.
    at_end = jnp.where(truncated[-1] & (stretches > 0), unused, index[-1])
    return jnp.append(at_limit, at_end)


def _where(condition: Bool[Array, " envs"], chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(condition, a, b), chosen, other)
