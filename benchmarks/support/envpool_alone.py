"""Steps a second of EnvPool on two threads, with random actions: envpool_alone.py ENV STEPS"""

import sys
import time

import envpool
import numpy as np

NUM_ENVS = 16

if __name__ == "__main__":
    pool = envpool.make_gymnasium(sys.argv[1], num_envs=NUM_ENVS, num_threads=2)
    space, rounds = pool.action_space, int(sys.argv[2]) // NUM_ENVS
    actions = np.random.default_rng(0).uniform(
        space.low, space.high, (rounds, NUM_ENVS, *space.shape)
    )
    pool.reset()
    began = time.perf_counter()
    for action in actions:
        pool.step(action)
    print(rounds * NUM_ENVS / (time.perf_counter() - began))
