"""Do the timed CartPole workloads learn as well as rejax? python benchmarks/same_learning.py"""

from harness import peer
from learning import Trial, scores
from speed import ppo, shape

from steadygrad.reports.statistics import Summary

ENV, EPISODES = "CartPole-v1", 32
WORKLOADS = {
    "narrow": (shape(4, 128, 4, 4), 100_000, 16),
    "wide": (shape(64, 128, 8, 4), 1_000_000, 8),
}

if __name__ == "__main__":
    for name, (sizes, steps, seeds) in WORKLOADS.items():
        sides = {
            "steadygrad": scores(Trial(ENV, ppo(sizes, 0.01), steps, seeds, 475, EPISODES)),
            "rejax": peer("rejax", env=ENV, steps=steps, seeds=seeds, scored=True, **sizes),
        }
        for side, each in sides.items():
            summary = Summary.from_values(each)
            print(
                f"{name}, {side}: {summary.mean:.0f} ({summary.ci[0]:.0f} to {summary.ci[1]:.0f})"
            )
