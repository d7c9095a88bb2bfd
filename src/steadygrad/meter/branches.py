"""Episodes that go back to a state of earlier ones and carry on differently from there.

A state is restored by replaying the start, the actions and the environment's noise that led to it.
So a branch is a whole episode, with its past, and any estimator can weigh it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from steadygrad.compiling import jit_for_one_core
from steadygrad.envs import registry
from steadygrad.envs.environment import Environment
from steadygrad.envs.host.sampler import LONGEST_FIXED_LENGTH, HostSampler
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.jax.base import CompiledEnv, Transition
from steadygrad.envs.jax.sampler import CompiledSampler, Position
from steadygrad.meter.gradients import Keys
from steadygrad.meter.sampling import Batches, Use
from steadygrad.policies.actions import to_environment
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.randomness import Stream, environment_seeds, generator, key_for, split
from steadygrad.rollout import Action, Rollout
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task


def can_restore(environment: Environment) -> bool:
    """Replay needs the noise of each step in our hands, or, as in MuJoCo, that there be none."""
    if environment.compiled or environment.source.id is None:
        return environment.compiled is not None
    maker = str(registry.find_spec(environment.source.id).entry_point)
    limit = environment.task.time_limit or np.inf
    return maker.startswith("gymnasium.envs.mujoco") and limit <= LONGEST_FIXED_LENGTH


class Script(NamedTuple):
    """What to repeat. The two masks are [time, envs]."""

    action: Action
    same_action: Bool[Any, "time envs"]
    same_noise: Bool[Any, "time envs"]

    def commands(self, task: Task) -> tuple[Array, ...]:
        batch = self.same_action.shape
        rows = jax.tree.map(lambda x: x.reshape(batch[0] * batch[1], x.shape[2]), self.action)
        return tuple(x.reshape(*batch, *x.shape[1:]) for x in to_environment(task, rows))

    def written_into(self, rollout: Rollout) -> Rollout:
        """The sampler has recorded the actions that the policy drew, not those that were taken."""
        same = self.same_action[..., None]
        taken = jax.tree.map(lambda a, b: jnp.where(same, a, b), self.action, rollout.action)
        return replace(rollout, action=taken)


class Fork(NamedTuple):
    """Four batches that share each episode up to one state: two actions, each continued twice."""

    batches: list[Rollout]
    times: Int[np.ndarray, " envs"]
    lengths: Int[np.ndarray, " envs"]  # the number of states that each was chosen from


class Branches:
    def __init__(self, batches: Batches) -> None:
        self.batches, self.task = batches, batches.environment.task
        self._compiled_replay = jit_for_one_core(self._replay_compiled)

    def forks(self, example: Rollout) -> Iterator[Fork]:
        time = np.arange(len(example.reward))[:, None]
        always = np.ones(example.reward.shape, bool)
        for root in itertools.count(Use.SPLIT.value, 4):
            trunk = self._replay(Script(example.action, ~always, always), root, root)
            lengths = np.asarray(trunk.valid).sum(0)
            times = generator(self.batches.seed, Stream.EVALUATION, root).integers(lengths)
            before, through = time < times, time <= times
            again = self._replay(Script(trunk.action, through, before), root, root + 1)
            other = self._replay(Script(trunk.action, before, before), root, root + 2)
            other_again = self._replay(Script(other.action, through, before), root, root + 3)
            yield Fork([trunk, again, other, other_again], times.astype(np.int32), lengths)

    def _replay(self, script: Script, root: int, number: int) -> Rollout:
        """`root` sets what is repeated, and `number` what is drawn afresh."""
        batches, host = self.batches, self.batches.host
        if host is None:
            return self._compiled_replay(batches.policy, batches.keys, script, root, number)
        starts = generator(batches.seed, Stream.ENVIRONMENTS, root)
        commands = tuple(map(np.asarray, script.commands(self.task)))
        simulator: Any = _ScriptedSimulator(host.simulator, commands, script.same_action, starts)
        sampler = HostSampler(
            lambda: simulator, host.num_envs, False, self.task, host.batch_shape, host.seed
        )
        return script.written_into(jax.device_put(sampler.collect(batches.policy, number).rollout))

    def _replay_compiled(
        self, policy: Flat[Agent], keys: Keys, script: Script, root: int, number: int
    ) -> Rollout:
        env, batch_shape = self.batches.environment.compiled, self.batches.batch_shape
        assert env is not None
        start_key, noise_key = split(key_for(keys, Stream.ENVIRONMENTS, root))
        state, age, *_ = CompiledSampler(env, self.task, batch_shape).start(start_key)
        commands = self.task.actions.nest(script.commands(self.task))
        scripted = _ScriptedEnv(env, script, commands, split(noise_key, script.same_noise.shape))
        position = Position((state, age, jnp.arange(batch_shape.num_envs)), age)
        fresh = (key_for(keys, stream, number) for stream in (Stream.ACTIONS, Stream.EVALUATION))
        rollout, _ = CompiledSampler(scripted, self.task, batch_shape).collect(
            policy.tree, position, *fresh
        )
        return script.written_into(rollout)


@dataclass(frozen=True)
class _ScriptedEnv(CompiledEnv):
    """Its state is the environment's, the time, and the environment's place in the script."""

    env: CompiledEnv
    script: Script
    commands: Any
    noise: PRNGKeyArray

    def reset(self, key: PRNGKeyArray) -> Any:
        return self.env.reset(key), jnp.int32(0), jnp.int32(0)

    def step(self, state: Any, action: Any, key: PRNGKeyArray) -> Transition:
        inner, t, env_index = state
        same = self.script.same_action[t, env_index]
        action = jax.tree.map(
            lambda a, b: jnp.where(same, a[t, env_index], b), self.commands, action
        )
        key = jnp.where(self.script.same_noise[t, env_index], self.noise[t, env_index], key)
        inner, reward, terminated, *_ = self.env.step(inner, action, key)
        return (inner, t + 1, env_index), reward, terminated

    def observe(self, state: Any) -> Any:
        return self.env.observe(state[0])

    def action_mask(self, state: Any) -> Bool[Array, " options"] | None:
        return self.env.action_mask(state[0])


@dataclass
class _ScriptedSimulator:
    """Each reset moves on to the script's next columns, since a batch may need several rounds."""

    simulator: Simulator
    commands: Arrays
    same_action: Bool[np.ndarray, "time envs"]
    starts: np.random.Generator
    rounds: int = 0

    def reset(self, seeds: Int[np.ndarray, " envs"]) -> TimeStep:
        columns = self.rounds * len(seeds) + np.arange(len(seeds))
        self._columns, self._time = columns.clip(max=self.same_action.shape[1] - 1), 0
        self.rounds += 1
        return self.simulator.reset(environment_seeds(self.starts, len(seeds)))

    def step(self, actions: Arrays, active: Bool[np.ndarray, " envs"] | None) -> TimeStep:
        now = self._time, self._columns
        self._time += 1
        pairs = zip(self.commands, actions, strict=True)
        taken = tuple(np.where(self.same_action[now], a[now].T, b.T).T for a, b in pairs)
        return self.simulator.step(taken, active)
