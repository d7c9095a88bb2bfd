"""Steps a second of EnvPool alone, on two threads with random actions: bare.py ENV STEPS"""

import sys
import time

import envpool
import numpy as np

COPIES = 16

if __name__ == "__main__":
    pool = envpool.make_gymnasium(sys.argv[1], num_envs=COPIES, num_threads=2)
    space, rounds = pool.action_space, int(sys.argv[2]) // COPIES
    actions = np.random.default_rng(0).uniform(
        space.low, space.high, (rounds, COPIES, *space.shape)
    )
    pool.reset()
    began = time.perf_counter()
    for action in actions:
        pool.step(action)
    print(rounds * COPIES / (time.perf_counter() - began))
