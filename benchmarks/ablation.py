"""steady without each of its parts: python benchmarks/ablation.py [VARIANT...]

It prints a Markdown row for each: mean final returns, and their change from the whole recipe's,
as a geometric mean with its standard error. Finished runs are not trained again.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np

import steadygrad as sg

ENVS = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"
Q = "steadygrad.estimators.pathwise"

# A recipe, and the constants to change.
VARIANTS = {
    "whole": ("steady", {}),
    "one-q": ("steady", {f"{Q}.CRITICS": 1}),
    "no-target-noise": ("steady", {f"{Q}.TARGET_NOISE": 0}),
    "no-error-weights": ("steady", {f"{Q}.weighted_error": lambda q, goal: (q.value - goal) ** 2}),
    "one-reward": ("steady:lookahead=1", {}),
    "no-weight-decay": ("steady:psi_decay=0", {}),
    "no-recency": ("steady", {f"{Q}.RECENCY": 1}),
    "no-warm-up": ("steady:warm_up=1", {}),
    "learned-std": ("steady:std=none", {}),
}


def final_returns(name, envs, steps, seeds):
    """[tasks, seeds]"""
    recipe, constants = VARIANTS[name]
    for constant, value in constants.items():
        patch(constant, value).start()
    out = f"runs/ablation/{steps}-{seeds}/{name}"
    results = (sg.train(env, recipe, steps=steps, seeds=seeds, out=f"{out}/{env}") for env in envs)
    return np.array([[run.final_return for run in result.runs] for result in results])


def change(returns, whole):
    tasks, seeds = returns.shape
    ratio = np.exp(np.log(returns.mean(1) / whole.mean(1)).mean())
    variance = sum((x.var(1, ddof=1) / x.mean(1) ** 2).sum() for x in (returns, whole)) / seeds
    return f"{ratio - 1:+.0%} ± {ratio * np.sqrt(variance) / tasks:.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=VARIANTS)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--seeds", type=int, default=3)
    options = vars(parser.parse_args())
    names = list(dict.fromkeys(["whole", *options.pop("variants")]))
    train = partial(final_returns, **options)
    # A process would keep code that it had compiled with other constants.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        returns = dict(zip(names, pool.map(train, names), strict=True))
    for name, each in returns.items():
        means = " | ".join(f"{mean:,.0f}" for mean in each.mean(1))
        print(f"| {name} | {means} | {change(each, returns['whole']) if name != 'whole' else ''} |")
