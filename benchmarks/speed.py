"""Training speed beside the peers: python benchmarks/speed.py [WORKLOAD...] [--repeats N]

The sides take turns, and each figure is the median of its steps a second, without import and
compilation. Run it on an idle machine.
"""

import argparse
import sys
import tempfile
from functools import partial
from statistics import median

from harness import command, from_python, peer, process

# The peers do not normalise by default, and keep a constant learning rate.
PLAIN = "normalize_observations=false,normalize_rewards=false"
FROM_PYTHON = "steadygrad from Python"
BUSY = "support/busy_env.py"


def ours(env, recipe, steps, seeds=1, python=False):
    with tempfile.TemporaryDirectory() as out:
        options = {"steps": steps, "seeds": seeds, "out": out}
        if python:
            result = from_python("train", ([env, recipe], options))[0].answer
        else:
            result = command("train", env, recipe, **options).answer
    return sum(run["steps"] for run in result["runs"]) / result["seconds"]["train"]


def shape(envs, horizon, minibatches, epochs):
    return {"envs": envs, "horizon": horizon, "minibatches": minibatches, "epochs": epochs}


def ppo(sizes, entropy):
    listed = ",".join(f"{key}={value}" for key, value in sizes.items())
    return f"ppo:{listed},lr=3e-4,entropy={entropy},{PLAIN}"


NARROW, WIDE = shape(4, 128, 4, 4), shape(64, 128, 8, 4)


def beside_rejax(env, steps, sizes, seeds=1):
    return {
        "steadygrad": partial(ours, env, ppo(sizes, 0.01), steps, seeds),
        FROM_PYTHON: partial(ours, env, ppo(sizes, 0.01), steps, seeds, python=True),
        "rejax": partial(
            peer, "rejax_matched:steps_per_second", env=env, steps=steps, seeds=seeds, **sizes
        ),
    }


def sb3(library, algorithm, vector, env, steps, sizes):
    choice = {"library": library, "algorithm": algorithm, "vector": vector}
    return partial(peer, "sb3_speed:with_an_mlp", **choice, env=env, steps=steps, **sizes)


def beside_sb3(env, steps, peer_steps, sizes, libraries=("stable_baselines3", "sbx")):
    return {"steadygrad": partial(ours, env, ppo(sizes, 0), steps)} | {
        f"{library} {vector}": sb3(library, "PPO", vector, env, peer_steps, sizes)
        for library in libraries
        for vector in ("DummyVecEnv", "SubprocVecEnv")
    }


def beside_the_simulator(env, steps):
    alone = sys.executable, "support/envpool_alone.py", env, steps // 5
    return {
        "steadygrad": partial(ours, env, "ppo", steps),
        "EnvPool alone": lambda: process(*alone).answer,
    }


def beside_sb3_on_atari(env, sizes):
    return {"steadygrad": partial(ours, env, ppo(sizes, 0.01), 8192)} | {
        f"stable_baselines3 {vector}": partial(
            peer, "sb3_speed:on_atari", vector=vector, env=env, steps=2048, **sizes
        )
        for vector in ("DummyVecEnv", "SubprocVecEnv")
    }


# The first entry of each, and any from Python, is compared with the best of the rest.
WORKLOADS = {
    "narrow": beside_rejax("CartPole-v1", 10**6, NARROW),
    "wide": beside_rejax("CartPole-v1", 10**6, WIDE),
    "16-seeds": beside_rejax("CartPole-v1", 10**5, NARROW, seeds=16),
    "acrobot": beside_rejax("Acrobot-v1", 5 * 10**5, shape(5, 100, 5, 5)),
    "pendulum": beside_rejax("Pendulum-v1", 5 * 10**5, shape(12, 150, 6, 7)),
    "7-seeds": beside_rejax("MountainCar-v0", 10**5, shape(10, 90, 3, 3), seeds=7),
    "sweep": {
        "steadygrad": lambda: (
            process(sys.executable, "support/sweep.py", ppo(NARROW, 0.01), 20_000, 32, 4).answer
        ),
        "rejax": partial(
            peer,
            "rejax_matched:sweep",
            env="CartPole-v1",
            steps=20_000,
            rates=32,
            seeds=4,
            **NARROW,
        ),
    },
    "trpo": {
        "steadygrad": partial(ours, "Pendulum-v1", "trpo", 400_000),
        "sb3_contrib": sb3(
            "sb3_contrib", "TRPO", "DummyVecEnv", "Pendulum-v1", 40_000, shape(16, 256, 32, 10)
        ),
    },
    "stein": {
        recipe: partial(ours, "Pendulum-v1", recipe, 400_000)
        for recipe in ("ppo:control=stein", "ppo")
    },
    "python-20us": beside_sb3(f"{BUSY}:Quick", 200_000, 30_000, shape(16, 128, 32, 10)),
    "python-2ms": beside_sb3(f"{BUSY}:Slow", 16_384, 2048, shape(16, 128, 32, 10)),
    "halfcheetah": beside_sb3("HalfCheetah-v5", 200_000, 20_000, shape(16, 128, 32, 10), ["sbx"]),
    "hopper": beside_the_simulator("Hopper-v5", 100_000),
    "walker2d": beside_the_simulator("Walker2d-v5", 100_000),
    "ant": beside_the_simulator("Ant-v5", 100_000),
    "humanoid": beside_the_simulator("Humanoid-v5", 100_000),
    "breakout": beside_sb3_on_atari("ALE/Breakout-v5", shape(8, 128, 4, 4)),
}
ON_A_GPU = {
    f"gpu-{seeds}": beside_rejax("CartPole-v1", 2 * 10**5, NARROW, seeds) for seeds in (1, 64, 1024)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS | ON_A_GPU))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        sides = (WORKLOADS | ON_A_GPU)[name]
        rounds = [[measure() for measure in sides.values()] for _ in range(arguments.repeats)]
        rates = dict(zip(sides, map(median, zip(*rounds, strict=True)), strict=True))
        listed = ", ".join(f"{side} {rate:,.0f}" for side, rate in rates.items())
        own = [rates.pop(side) for side in (next(iter(sides)), FROM_PYTHON) if side in rates]
        ratios = " and ".join(f"{rate / max(rates.values()):.2f}x" for rate in own)
        print(f"{name}: {ratios} ({listed})", flush=True)
