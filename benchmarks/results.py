"""Run a config and write its results beside it: python benchmarks/results.py COMMAND CONFIG

Runs that have finished are not trained again.
"""

import argparse
import csv
from pathlib import Path

import steadygrad as sg

EPISODES = 20


def seed_rows(result, play):
    for run in result.runs:
        history = run.history
        early = history.returns[history.steps <= max(run.steps / 10, history.steps[0])]
        scores = {"first_return": early.mean(), "final_return": run.final_return}
        for name, greedy in [("sampled", False), ("greedy", True)] * play:
            scores[name] = sg.eval(run, episodes=EPISODES, greedy=greedy).mean
        named = {"recipe": history.label, "seed": run.seed, "steps": run.steps}
        yield named | {name: round(score, 1) for name, score in scores.items()}


def meter_rows(reading):
    for row in reading.rows:
        numbers = {name: row[name] for name in ("variance", "bias2", "mse", "cut")}
        numbers |= zip(("cut_low", "cut_high"), row["cut_ci"], strict=True)
        numbers |= {part: row["split"][part] for part in ("state", "action", "trajectory")}
        named = {"recipe": row["name"], "biased": row["biased"]}
        yield named | {name: f"{number:.4g}" for name, number in numbers.items()}


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "compare", "variance"])
    parser.add_argument("config", type=Path)
    parser.add_argument("--play", action="store_true", help="also score each final policy")
    command, config, play = vars(parser.parse_args()).values()
    print(results := getattr(sg, command)(config=config))
    rows = [
        {"env": env} | row
        for env, result in results.each.items()
        for row in (meter_rows(result) if command == "variance" else seed_rows(result, play))
    ]
    write(config.with_suffix(".csv"), rows)
