"""steady without each of its parts: python benchmarks/ablation.py [VARIANT...]

It prints a Markdown row of mean final returns for each. Finished runs are not trained again.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean
from unittest.mock import patch

import steadygrad as sg

ENVS = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"
OPTIONS = {"steps": 150_000, "seeds": 3}
Q = "steadygrad.estimators.pathwise"

# A recipe, and the constants to change.
VARIANTS = {
    "whole": ("steady", {}),
    "one-q": ("steady", {f"{Q}.TWINS": 1}),
    "no-blur": ("steady", {f"{Q}.BLUR": 0}),
    "no-doubt": ("steady", {f"{Q}.weighted_error": lambda guess, goal: (guess.value - goal) ** 2}),
    "no-weight-decay": ("steady:psi_decay=0", {}),
    "no-recency": ("steady", {f"{Q}.RECENCY": 1}),
    "one-reward": ("steady:lookahead=1", {}),
    "no-warm-up": ("steady:warm_up=1", {}),
    "learned-std": ("steady:std=none", {}),
    "ppo": ("ppo", {}),
}


def row(name):
    recipe, constants = VARIANTS[name]
    for constant, value in constants.items():
        patch(constant, value).start()
    results = (sg.train(env, recipe, out=f"runs/ablation/{name}/{env}", **OPTIONS) for env in ENVS)
    means = (fmean(run.final_return for run in result.runs) for result in results)
    return f"| {name} |" + "".join(f" {mean:,.0f} |" for mean in means)


if __name__ == "__main__":
    # A process would keep code that it had compiled with other constants.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(row, sys.argv[1:] or VARIANTS):
            print(line, flush=True)
