"""Steps a second of examples/sweep.py's pattern: sweep.py RECIPE STEPS RATES SEEDS"""

import sys
import time

import jax

import steadygrad as sg

recipe, steps, rates, seeds = sys.argv[1], *map(int, sys.argv[2:])
algorithm = sg.algorithm("CartPole-v1", recipe, steps=steps)


def train(lr, key):
    ours = algorithm.replace(lr=lr)
    state, metrics = jax.lax.scan(lambda s, _: ours.step(s), ours.init(key), length=ours.updates)
    return state.actor.weights, metrics["return"]


inputs = jax.numpy.geomspace(1e-5, 1e-1, rates), jax.random.split(jax.random.key(0), seeds)
compiled = jax.jit(jax.vmap(jax.vmap(train, (None, 0)), (0, None))).lower(*inputs).compile()
began = time.perf_counter()
jax.block_until_ready(compiled(*inputs))
steps = algorithm.updates * algorithm.batch_shape.divisor
print(rates * seeds * steps / (time.perf_counter() - began))
