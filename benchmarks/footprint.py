"""Peak memory, the time of `act`, and the cost of the snr metric: python benchmarks/footprint.py"""

import tempfile
import timeit
from dataclasses import replace

import jax
import numpy as np
from harness import command

import steadygrad as sg
from steadygrad.compiling import jit_for_one_core
from steadygrad.envs.environment import Environment
from steadygrad.recipes.settings import Recipe
from steadygrad.runs.history import Budget
from steadygrad.training.run_spec import RunSpec


def peak_megabytes(*arguments):
    with tempfile.TemporaryDirectory() as out:
        return command(*arguments, out=out).megabytes


def act_microseconds(env, size, greedy):
    with tempfile.TemporaryDirectory() as out:
        policy = sg.train(env, steps=1, out=out).policy
    observation = np.zeros(size, np.float32)
    times = timeit.repeat(lambda: policy.act(observation, greedy=greedy), number=1000, repeat=7)
    return 1000 * np.median(times)


def share_spent_on_snr(recipe):
    """The time of one measurement over that of the updates that go with it, on one core."""
    environment, budget = Environment.find("CartPole-v1"), Budget(10**9, "steps")
    spec = RunSpec.from_recipe(environment, Recipe.parse(recipe), budget)
    program, state = spec.program, spec.fresh_state(0)
    for _ in range(10):
        state = program.chunk(spec.numbers, state)[0]
    batch, algorithm = program.prepare(spec.numbers, state, None)[1], spec.algorithm

    def seconds(call):
        return min(timeit.repeat(lambda: jax.block_until_ready(call()), number=1, repeat=15))

    @jit_for_one_core
    def measure(state, batch):
        # Each result feeds the next call, so that XLA cannot lift the work out of the loop.
        def again(_, state):
            ratio = algorithm.measure_noise(state, batch).signal.mean
            return state._replace(
                actor=replace(state.actor, weights=state.actor.weights + 0 * ratio)
            )

        return jax.lax.fori_loop(0, 50, again, state).actor.weights

    update = seconds(lambda: program.chunk(spec.numbers, state)) / program.chunk_updates
    return seconds(lambda: measure(state, batch)) / 50 / (update * algorithm.measurement_period)


if __name__ == "__main__":
    # This comes first, because a child's peak starts from the size of its parent.
    for backend, steps in (("compiled", 400_000), ("gymnasium", 70_000)):
        run = "train", "CartPole-v1", "--backend", backend, "--steps"
        # The first fills the compilation cache, which would otherwise set its peak.
        _, usual, longer = (peak_megabytes(*run, n) for n in (steps, steps, 10 * steps))
        print(f"{backend}: {usual:.0f} MB at {steps:,} steps, {longer:.0f} MB at ten times that")
    workload = "ppo:envs=16,horizon=128,minibatches=32,epochs=10"
    megabytes = peak_megabytes("train", "HalfCheetah-v5", workload, "--steps", 200_000)
    print(f"HalfCheetah: {megabytes:.0f} MB")
    for env, size in (("CartPole-v1", 4), ("Pendulum-v1", 3)):
        sampled, greedy = (act_microseconds(env, size, greedy) for greedy in (False, True))
        print(f"act on {env}: {sampled:.0f} µs sampled, {greedy:.0f} µs greedy")
    for recipe in ("reinforce", "actor-critic", "a2c", "ppo", "trpo"):
        print(f"snr under {recipe}: {share_spent_on_snr(recipe):.1%} of the time")
