"""steady beside ppo at equal steps and twice as many: python benchmarks/half_the_steps.py [ENV...]

It prints a Markdown row for each task, with each seed's mean over sampled episodes.
"""

import sys

from learning import Trial, scores

STEPS = {
    "Pendulum-v1": 50_000,
    "MountainCarContinuous-v0": 100_000,
    "LunarLanderContinuous-v3": 100_000,
    "InvertedDoublePendulum-v5": 50_000,
    "Reacher-v5": 100_000,
    "Swimmer-v5": 100_000,
}

if __name__ == "__main__":
    for env in sys.argv[1:] or STEPS:
        sides = ("steady", STEPS[env]), ("ppo", STEPS[env]), ("ppo", 2 * STEPS[env])
        each = (scores(Trial(env, *side, seeds=2, mark=0, episodes=20)) for side in sides)
        cells = ("; ".join(f"{score:,.1f}" for score in side) for side in each)
        print(f"| {env} | {STEPS[env]:,} | {' | '.join(cells)} |", flush=True)
