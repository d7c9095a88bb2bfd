"""Final scores: python benchmarks/learning.py [GROUP...] [--envs ENV...]

Each final policy is scored on Gymnasium itself. With no group named, it runs those that check the
recipes' defaults, which were tuned on seeds from 100 up.
"""

import argparse
import tempfile
from typing import NamedTuple

import numpy as np
from harness import HERE, peer
from scipy import stats
from speed import NARROW, WIDE, ppo

import steadygrad as sg


class Case(NamedTuple):
    env: str
    recipe: str
    steps: int
    seeds: int
    threshold: float | None = None
    episodes: int = 100
    greedy: bool = False
    backend: str = "auto"
    rejax: dict | None = None  # the batch shape with which to train rejax's PPO too


WEIGHTS = [f"reinforce:weight={weight}" for weight in ("total", "q", "advantage", "td", "gae")]
DEFAULTS = {
    "ppo": [
        Case("CartPole-v1", "ppo", 100_000, 10, 475),
        Case("Acrobot-v1", "ppo", 200_000, 10, -100),
        Case("CartPole-v1", "ppo", 100_000, 3, 475, backend="gymnasium"),
    ],
    "plain": [
        Case("CartPole-v1", recipe, 500_000, 5, 400, episodes=32)
        for recipe in ("a2c", "actor-critic", "reinforce", *WEIGHTS)
    ],
    "pendulum": [Case("Pendulum-v1", "ppo", 200_000, 10, -200)]
    + [
        Case("Pendulum-v1", recipe, 500_000, 5, -250)
        for recipe in ("ppo-kl", "trpo", "qprop", "stein-ppo", "stein-trpo")
    ],
    "host": [
        Case("LunarLander-v3", "ppo", 1_000_000, 5, 200, greedy=True),
        Case("FrozenLake-v1", "ppo", 500_000, 5, 0.7, 2000, greedy=True),
        Case("Blackjack-v1", "ppo", 500_000, 5, -0.06, 100_000, greedy=True),
    ],
}
STEADY_STEPS = {
    "Pendulum-v1": 50_000,
    "MountainCarContinuous-v0": 100_000,
    "LunarLanderContinuous-v3": 100_000,
    "InvertedDoublePendulum-v5": 50_000,
    "Reacher-v5": 100_000,
    "Swimmer-v5": 100_000,
}
HIDDEN_VELOCITY = HERE / "support" / "hidden_velocity.py"
GROUPS = DEFAULTS | {
    # Do the workloads that speed.py times learn as well as rejax's?
    "rejax": [
        Case("CartPole-v1", ppo(sizes, 0.01), steps, seeds, 475, episodes=32, rejax=sizes)
        for sizes, steps, seeds in ((NARROW, 100_000, 16), (WIDE, 1_000_000, 8))
    ],
    "memory": [
        Case(f"{HIDDEN_VELOCITY}:{env}", recipe, 100_000, 5, mark, episodes=32)
        for env, mark in (("CartPole", 475), ("Pendulum", -218))
        for recipe in ("ppo:memory=gru", "ppo:frame_stack=4", "ppo")
    ],
    # steady, beside ppo at equal steps and at twice as many.
    "steady": [
        Case(env, recipe, times * steps, 2, episodes=20)
        for env, steps in STEADY_STEPS.items()
        for recipe, times in (("steady", 1), ("ppo", 1), ("ppo", 2))
    ],
}


def summary(scores, threshold):
    """Each seed's score, and their mean with its 95% interval."""
    mean, half_width = np.mean(scores), stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    listed = ", ".join(f"{score:.5g}" for score in scores)
    text = f"{listed}; mean {mean:.5g} ({mean - half_width:.5g} to {mean + half_width:.5g})"
    if threshold is not None:
        text += f"; {sum(x >= threshold for x in scores)} of {len(scores)} reach {threshold}"
    return text


def run_case(case):
    budget = {"steps": case.steps, "seeds": case.seeds}
    with tempfile.TemporaryDirectory() as out:
        sg.train(case.env, case.recipe, out=out, backend=case.backend, **budget)
        scores = sg.eval(out, env=case.env, episodes=case.episodes, greedy=case.greedy).per_seed
    name = f"{case.env} {case.recipe} {case.backend}, {case.steps:,} steps"
    print(f"{name}: {summary(scores, case.threshold)}", flush=True)
    if case.rejax:
        scores = peer("rejax_matched:scores", env=case.env, **budget, **case.rejax)
        print(f"  rejax: {summary(scores, case.threshold)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=DEFAULTS, help=", ".join(GROUPS))
    parser.add_argument("--envs", nargs="+", help="only these environments")
    arguments = parser.parse_args()
    for group in arguments.groups:
        for case in GROUPS[group]:
            if not arguments.envs or case.env in arguments.envs:
                run_case(case)
