"""SBX with the zoo's tuned settings, on the v5 tasks: python benchmarks/zoo.py"""

from harness import HERE, peer
from results import EPISODES, write

STEPS = 1_000_000

if __name__ == "__main__":
    rows = []
    for env in ("HalfCheetah-v5", "Hopper-v5"):
        for seed in range(3):
            scores = peer("sb3_zoo:scores", env=env, seed=seed, steps=STEPS, episodes=EPISODES)
            named = {"env": env, "recipe": "SBX PPO", "seed": seed, "steps": STEPS}
            rows.append(named | {name: round(score, 1) for name, score in scores.items()})
            print(rows[-1], flush=True)
    write(HERE / "peers" / "zoo.csv", rows)
