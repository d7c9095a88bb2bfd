"""Numbered batches of whole episodes from the frozen policy, on any back end."""

from collections.abc import Iterator
from contextlib import ExitStack
from enum import IntEnum
from typing import Any

import jax

from steadygrad.compiling import jit_for_one_core
from steadygrad.envs.host.sampler import HostSampler
from steadygrad.envs.jax.sampler import CompiledSampler
from steadygrad.meter.gradients import Keys
from steadygrad.meter.setup import MeterSetup
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.randomness import Stream, generator, key_for, key_table, split
from steadygrad.rollout import Rollout
from steadygrad.training.devices import machine

MOST_BATCHES = 2**28


class Use(IntEnum):
    """Each use of data has batches of its own, numbered from here."""

    VALUE = 0
    PSI = MOST_BATCHES
    MEASURE = 2 * MOST_BATCHES
    SPLIT = 3 * MOST_BATCHES


class Batches(ExitStack):
    def __init__(
        self, setup: MeterSetup, policy: Flat[Agent], seed: int, expected_steps: int
    ) -> None:
        super().__init__()
        self.environment, self.batch_shape, self.policy = (
            setup.environment,
            setup.batch_shape,
            policy,
        )
        # A run's policy has learned from the streams of its seed, so these must be others.
        self.seed = int(generator(seed, Stream.EVALUATION, MOST_BATCHES).integers(2**62))
        self.keys: Any = key_table(self.seed)
        self._collect = jit_for_one_core(self._compiled_batch)
        self.host: HostSampler | None = None
        if not self.environment.compiled:
            own = self.environment.vector_size
            num_envs = self.environment.envs_for(self.batch_shape.num_envs)
            self.host = HostSampler(
                lambda: self.environment.simulator(num_envs, expected_steps, machine.cores()),
                num_envs,
                own is not None,
                self.environment.task,
                self.batch_shape,
                self.seed,
            )
            self.callback(self.host.close)

    def draw(self, number: int) -> Rollout:
        if self.host:
            return jax.device_put(self.host.collect(self.policy, number).rollout)
        return self._collect(self.policy, self.keys, number)

    def stream(self, use: Use) -> Iterator[Rollout]:
        return map(self.draw, range(use, use + MOST_BATCHES))

    def _compiled_batch(self, policy: Flat[Agent], keys: Keys, number: int) -> Rollout:
        assert self.environment.compiled
        sampler = CompiledSampler(
            self.environment.compiled, self.environment.task, self.batch_shape
        )
        start_key, env_key = split(key_for(keys, Stream.ENVIRONMENTS, number))
        action_key = key_for(keys, Stream.ACTIONS, number)
        return sampler.collect(policy.tree, sampler.start(start_key), action_key, env_key)[0]
