"""Time a Pong config as a user would run it: python benchmarks/pong.py CONFIG [--seed S] ...

It puts that seed's row in the CSV file beside the config. A score is the mean of the last 20 games,
and the clock starts with the process.
"""

import argparse
import csv
import json
import os
import sys
import tomllib
from pathlib import Path

import numpy as np
from harness import command
from results import write

GAMES, THRESHOLDS = 20, (0, 15, 18)


def scores(folder):
    """The step at which each game from the 20th on ended, and the score by then."""
    log = folder / "episodes.csv"
    lines = log.read_text().split("\n")[:-1] if log.exists() else []  # the last may be incomplete
    games = list(csv.DictReader(lines))
    if len(games) < GAMES:
        return [0], np.array([-21.0])
    means = np.convolve([float(game["return"]) for game in games], np.ones(GAMES), "valid") / GAMES
    return [int(game["step"]) for game in games[GAMES - 1 :]], means


def timed(config, seed, minutes, until):
    folder = Path(tomllib.loads(config.read_text())["out"], f"seed-{seed}")
    if folder.exists():
        sys.exit(f"{folder} exists, and a continued run cannot be timed.")
    reached = {}

    def done(seconds):
        steps, means = scores(folder)
        for threshold in THRESHOLDS:
            if (above := np.flatnonzero(means > threshold)).size:
                reached.setdefault(threshold, (round(seconds), steps[above[0]]))
        return seconds >= 60 * minutes or until in reached

    run = command("train", config=config, seed=seed, cwd=Path.cwd(), stop_when=done)
    settings = json.loads((folder / "settings.json").read_text())
    status, means = json.loads((folder / "status.json").read_text()), scores(folder)[1]
    row = {"env": settings["env"], "recipe": settings["label"], "seed": seed}
    row |= {"cores": len(os.sched_getaffinity(0)), "megabytes": int(run.megabytes)}
    row |= {"seconds": round(run.seconds), "steps": status["steps"], "games": status["episodes"]}
    row |= {"last": means[-1], "best": means.max()}
    for threshold in THRESHOLDS:
        names = f"seconds_to_{threshold}", f"steps_to_{threshold}"
        row |= zip(names, reached.get(threshold, ("", "")), strict=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--until", type=int, choices=THRESHOLDS, help="stop above this score")
    arguments = parser.parse_args()
    print(row := timed(**vars(arguments)))
    path = arguments.config.with_suffix(".csv")
    earlier = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    rows = {int(each["seed"]): each for each in [*earlier, row]}
    write(path, [rows[seed] for seed in sorted(rows)])
