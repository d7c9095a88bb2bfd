"""The back end that training would choose, and how fast the environment runs on it."""

import time
from typing import NamedTuple

import jax
import numpy as np

from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.environment import Environment
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.sampler import CompiledSampler
from steadygrad.envs.player import random_agent
from steadygrad.errors import RunError
from steadygrad.randomness import as_key
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.settings import Recipe
from steadygrad.rollout import Rollout
from steadygrad.spaces.task import Task
from steadygrad.training.devices import machine
from steadygrad.user_code.loading import headline

SECONDS = 0.3
HORIZON = 64


class Speed(NamedTuple):
    description: str
    num_envs: int
    steps_per_second: float


def measure_speed(environment: Environment, expected_steps: int) -> Speed:
    """Time the environment as one seed of the default recipe would run it, with no learning."""
    num_envs = resolve(
        Recipe.parse("ppo"), environment.task, vector_size=environment.vector_size
    ).envs
    num_envs = min(num_envs, environment.max_default_envs or num_envs)
    if environment.compiled:
        return _compiled_speed(environment.compiled, environment.task, num_envs)
    rng = np.random.default_rng(0)
    with environment.simulator(num_envs, expected_steps, machine.cores()) as simulator:
        now, steps, seconds = simulator.reset(np.arange(num_envs)), 0, 0.0
        while seconds < SECONDS:
            actions = simulator.random_actions(now, rng)
            began = time.perf_counter()
            now = simulator.step(actions)
            steps, seconds = steps + num_envs, seconds + time.perf_counter() - began
        return Speed(simulator.description, num_envs, steps / seconds)


def _compiled_speed(env: CompiledEnv, task: Task, num_envs: int) -> Speed:
    sampler = CompiledSampler(env, task, BatchShape(num_envs, HORIZON, whole_episodes=False))

    @jax.jit
    def collect(bits: np.ndarray) -> Rollout:
        key = as_key(bits)
        return sampler.collect(random_agent(task, key), sampler.start(key), key, key)[0]

    bits = np.zeros(2, np.uint32)
    try:
        jax.block_until_ready(collect(bits))
    except Exception as error:
        problem = headline(error)
        raise RunError(f"{type(env).__name__} cannot be compiled for training: {problem}") from None
    calls, began = 0, time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        jax.block_until_ready(collect(bits))
        calls += 1
    return Speed("compiled", num_envs, calls * num_envs * HORIZON / seconds)
