"""Run a config and write each seed's result beside it: python benchmarks/results.py CONFIG

Runs that have finished are not trained again.
"""

import argparse
import csv
import tomllib
from pathlib import Path

import steadygrad as sg

EPISODES = 20


def row(run, play):
    history = run.history
    named = {"env": history.env, "recipe": history.label, "seed": run.seed, "steps": run.steps}
    scores = {"final_return": run.final_return}
    if play:
        for name, greedy in (("sampled", False), ("greedy", True)):
            scores[name] = sg.eval(run, episodes=EPISODES, greedy=greedy).mean
    return named | {name: round(score, 1) for name, score in scores.items()}


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--play", action="store_true", help="also score each final policy")
    arguments = parser.parse_args()
    config = arguments.config
    command = sg.compare if "recipes" in tomllib.loads(config.read_text()) else sg.train
    print(result := command(config=config))
    runs = [run for each in result.each.values() for run in each.runs]
    write(config.with_suffix(".csv"), [row(run, arguments.play) for run in runs])
