"""How well the defaults learn: python benchmarks/learning.py [GROUP...]

Each final policy is scored on Gymnasium itself. The defaults were tuned on seeds from 100 up.
"""

import sys
import tempfile
from typing import NamedTuple

import steadygrad as sg


class Trial(NamedTuple):
    env: str
    recipe: str
    steps: int
    seeds: int
    mark: float
    episodes: int = 100
    greedy: bool = False
    backend: str = "auto"


WEIGHTS = [f"reinforce:weight={weight}" for weight in ("total", "q", "advantage", "td", "gae")]
GROUPS = {
    "ppo": [
        Trial("CartPole-v1", "ppo", 100_000, 10, 475),
        Trial("Acrobot-v1", "ppo", 200_000, 10, -100),
        Trial("CartPole-v1", "ppo", 100_000, 3, 475, backend="gymnasium"),
    ],
    "plain": [
        Trial("CartPole-v1", recipe, 500_000, 5, 400, episodes=32)
        for recipe in ("a2c", "actor-critic", "reinforce", *WEIGHTS)
    ],
    "pendulum": [Trial("Pendulum-v1", "ppo", 200_000, 10, -200)]
    + [
        Trial("Pendulum-v1", recipe, 500_000, 5, -250)
        for recipe in ("ppo-kl", "trpo", "qprop", "stein-ppo", "stein-trpo")
    ],
    "host": [
        Trial("LunarLander-v3", "ppo", 1_000_000, 5, 200, greedy=True),
        Trial("FrozenLake-v1", "ppo", 500_000, 5, 0.7, 2000, greedy=True),
        Trial("Blackjack-v1", "ppo", 500_000, 5, -0.06, 100_000, greedy=True),
    ],
}


def scores(trial):
    with tempfile.TemporaryDirectory() as out:
        options = {"steps": trial.steps, "seeds": trial.seeds, "backend": trial.backend}
        runs = sg.train(trial.env, trial.recipe, out=out, **options).runs
        return [sg.eval(run, episodes=trial.episodes, greedy=trial.greedy).mean for run in runs]


if __name__ == "__main__":
    for group in sys.argv[1:] or GROUPS:
        for trial in GROUPS[group]:
            each = scores(trial)
            reached = f"{sum(score >= trial.mark for score in each)} of {trial.seeds}"
            listed = ", ".join(f"{score:.3g}" for score in each)
            print(*trial[:2], trial.backend, f"{reached} reach {trial.mark}:", listed, flush=True)
