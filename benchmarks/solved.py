"""Seconds to a solved policy, for the whole process: python benchmarks/solved.py [ENV...]

steadygrad's clock runs until its command exits, and the policy must then reach the threshold over
100 episodes. A peer's clock stops the first time that it reaches the threshold. A first run has an
empty compilation cache. Run it on an idle machine.
"""

import argparse
import math
import tempfile
import time
from functools import partial
from statistics import median

from harness import command, peer

# The mean return that counts as solved, and steadygrad's budget.
TASKS = {
    "CartPole-v1": (475, 100_000),
    "Acrobot-v1": (-100, 100_000),
    "Pendulum-v1": (-200, 200_000),
    "LunarLander-v3": (200, 1_000_000),
}


def ours(env, seed, cache):
    threshold, steps = TASKS[env]
    with tempfile.TemporaryDirectory() as out:
        seconds = command("train", env, steps=steps, seed=seed, out=out, cache=cache).seconds
        return seconds if command("eval", out).answer["mean"] >= threshold else None


def theirs(function, env, seed, cache, **settings):
    task = {"env": env, "seed": seed, "threshold": TASKS[env][0], "began": time.time()}
    return peer(function, cache, **task, **settings)


TIMEOUT = 150  # seconds, after which the slower peers are stopped
zoo = partial(theirs, "sb3_solved:seconds", timeout=TIMEOUT)
SIDES = {
    "steadygrad": ours,
    "rejax": partial(theirs, "rejax_solved:seconds"),
    "sbx": partial(zoo, library="sbx"),
    "stable_baselines3": partial(zoo, library="stable_baselines3"),
}
REPEATED = "steadygrad", "rejax"  # the others spend little of their time compiling


def first_and_repeat(side, env, seed):
    """The seconds of each run, or infinity if it does not solve the task."""
    with tempfile.TemporaryDirectory() as cache:
        return [SIDES[side](env, seed, cache) or math.inf for _ in range(1 + (side in REPEATED))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=TASKS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for env in arguments.envs:
        # rejax runs only environments that are written in JAX.
        sides = [side for side in arguments.sides if (side, env) != ("rejax", "LunarLander-v3")]
        rounds = [
            [first_and_repeat(side, env, seed) for side in sides] for seed in range(arguments.seeds)
        ]
        for side, times in zip(sides, zip(*rounds, strict=True), strict=True):
            for kind, each in zip(("first", "repeat"), zip(*times, strict=True), strict=False):
                listed = ", ".join(f"{seconds:.1f}" for seconds in each)
                print(f"{env}, {side}, {kind}: {median(each):.1f} s ({listed})", flush=True)
