"""Time a Pong config as a user would run it: python benchmarks/pong.py CONFIG [--seed S] ...

It puts that seed's row in the CSV file beside the config. A score is the mean of the last 20 games,
and the clock starts with the process.
"""

import argparse
import csv
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
from results import write

from steadygrad.runs.folder import RunFolder

GAMES, MARKS = 20, (0, 15, 18)


def scores(history):
    if len(history.returns) < GAMES:
        return np.array([-21.0])
    return np.convolve(history.returns, np.ones(GAMES), "valid") / GAMES


def timed(config, seed, minutes, until):
    folder = RunFolder(Path(tomllib.loads(config.read_text())["out"], f"seed-{seed}"))
    if folder.path.exists():
        sys.exit(f"{folder.path} exists, and a continued run cannot be timed.")
    command = "-m", "steadygrad", "train", "--config", config, "--seed", str(seed)
    began, process = time.monotonic(), subprocess.Popen([sys.executable, *command])
    reached, stopping = {}, False
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(1)
        seconds = round(time.monotonic() - began)
        if not folder.episodes_file.exists():
            continue
        history = folder.history()
        for mark in MARKS:
            if (above := np.flatnonzero(scores(history) > mark)).size:
                reached.setdefault(mark, (seconds, history.steps[above[0] + GAMES - 1]))
        if not stopping and (seconds >= 60 * minutes or until in reached):
            os.kill(process.pid, signal.SIGTERM)
            stopping = True

    history = folder.history()
    row = {"env": folder.settings["env"], "recipe": history.label, "seed": seed}
    row |= {"cores": len(os.sched_getaffinity(0)), "megabytes": ended[2].ru_maxrss // 1024}
    row |= {"seconds": seconds, "steps": history.steps_used, "games": len(history.returns)}
    row |= {"last": scores(history)[-1], "best": scores(history).max()}
    for mark in MARKS:
        names = f"seconds_to_{mark}", f"steps_to_{mark}"
        row |= zip(names, reached.get(mark, ("", "")), strict=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--until", type=int, choices=MARKS, help="stop above this score")
    arguments = parser.parse_args()
    print(row := timed(**vars(arguments)))
    path = arguments.config.with_suffix(".csv")
    earlier = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    rows = {int(each["seed"]): each for each in [*earlier, row]}
    write(path, [rows[seed] for seed in sorted(rows)])
