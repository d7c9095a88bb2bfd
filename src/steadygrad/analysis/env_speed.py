"""The back end that training would choose, and how fast the environment runs on it."""

import time
from typing import NamedTuple

import jax
import numpy as np

from steadygrad.envs.backends import random_actions
from steadygrad.envs.compiled import CompiledEnv
from steadygrad.envs.compiled_sampler import CompiledSampler
from steadygrad.envs.environment import Environment
from steadygrad.envs.plan import Plan
from steadygrad.errors import RunError
from steadygrad.policies.agent import Architecture
from steadygrad.policies.task import Task
from steadygrad.randomness import as_key
from steadygrad.rollout import Rollout
from steadygrad.training import machine
from steadygrad.training.defaults import resolve
from steadygrad.training.recipe import Recipe
from steadygrad.user_code import headline

SECONDS = 0.3
HORIZON = 64


class Speed(NamedTuple):
    description: str
    copies: int
    steps_per_second: float


def measure_speed(environment: Environment, expected_steps: int) -> Speed:
    """As one seed of the default recipe would run it, but with no learning."""
    copies = resolve(Recipe.of("ppo"), environment.task, own_copies=environment.own_copies).envs
    copies = min(copies, environment.usual_envs or copies)
    if environment.compiled:
        return _compiled_speed(environment.compiled, environment.task, copies)
    rng = np.random.default_rng(0)
    with environment.simulator(copies, expected_steps, machine.cores()) as simulator:
        now, steps, seconds = simulator.reset(np.arange(copies)), 0, 0.0
        while seconds < SECONDS:
            actions = random_actions(simulator.actions, copies, now.mask, rng)
            began = time.perf_counter()
            now = simulator.step(actions)
            steps, seconds = steps + copies, seconds + time.perf_counter() - began
        return Speed(simulator.description, copies, steps / seconds)


def _compiled_speed(env: CompiledEnv, task: Task, copies: int) -> Speed:
    sampler = CompiledSampler(env, task, Plan(copies, HORIZON, whole_episodes=False))
    linear = Architecture(task, "mlp", (), (), "tanh", False, "none", False, False)

    @jax.jit
    def collect(bits: np.ndarray) -> Rollout:
        key = as_key(bits)
        return sampler.collect(linear.build(key), sampler.start(key), key, key)[0]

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
    return Speed("compiled", copies, calls * copies * HORIZON / seconds)
