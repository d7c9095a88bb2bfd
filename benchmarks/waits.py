"""Every recipe and command, at a usual size and ten times that: python benchmarks/waits.py [JOB...]

It prints a Markdown table of seconds and peak megabytes. A command is timed as a whole process, and
a function in one that has started JAX. The first call compiles, and the others do not. Run it on
an idle machine.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from harness import command, from_python

from steadygrad import COMMANDS

SCALES = 1, 1, 10
SCRATCH = Path(tempfile.mkdtemp())
RUN = str(SCRATCH / "run")
_numbers = count()


class Job(NamedTuple):
    size: str
    function: str
    call: Callable[[int], tuple[list, dict]]  # from the scale to arguments and options


def out(suffix=""):
    return str(SCRATCH / f"{next(_numbers)}{suffix}")


def training(env, recipe, amount=100_000, unit="steps"):
    size = f"{env}, {amount:,} {unit}"
    return Job(size, "train", lambda n: ([env, recipe], {unit: amount * n, "out": out()}))


def computing(function, steps):
    return Job(f"{steps:,} steps", function, lambda n: ([steps * n], {}))


def many_runs(runs, episodes=100_000):
    """A folder of copies of one run, labelled as four recipes and given long logs."""
    folder, (original,) = Path(out()), Path(RUN).iterdir()
    settings = json.loads((original / "settings.json").read_text())
    settings["budget"] = {"amount": episodes, "unit": "episodes"}
    rows = (f"{40 * i},{i},{i * 7919 % 50_000 / 100},40\n" for i in range(1, episodes))
    log = "step,episode,return,length\n" + "".join(rows)
    for number in range(runs):
        run = shutil.copytree(original, folder / str(number))
        identity = {"seed": number // 4, "label": f"recipe {number % 4}"}
        (run / "settings.json").write_text(json.dumps(settings | identity))
        (run / "episodes.csv").write_text(f"{log}{40 * episodes},{episodes},{number},40\n")
    return str(folder)


def wide_run(scale):
    folder = out()
    command("train", "CartPole-v1", f"ppo:hidden={64 * scale}x64", steps=1, out=folder)
    return folder


BASELINES = "reinforce:baseline=none", "reinforce:baseline=value"
JOBS = {
    **{name: training("CartPole-v1", name) for name in ("reinforce", "actor-critic", "a2c", "ppo")},
    **{
        name: training("Pendulum-v1", name)
        for name in ("ppo-kl", "trpo", "qprop", "stein-ppo", "stein-trpo")
    },
    "steady": training("Pendulum-v1", "steady", 10_000),
    "reinforce on a host": training("LunarLander-v3", "reinforce", 10_000),
    "pong-reinforce, 2 games a batch": training(
        "ALE/Pong-v5", "pong-reinforce:batch_episodes=2", 2, "episodes"
    ),
    "compare": Job(
        "2 recipes, 3 seeds, 200 episodes",
        "compare",
        lambda n: (["CartPole-v1", *BASELINES], {"episodes": 200 * n, "seeds": 3, "out": out()}),
    ),
    "variance": Job(
        "2 recipes, 1,000 batches",
        "variance",
        lambda n: (["CartPole-v1", *BASELINES], {"batches": 1000 * n, "out": out()}),
    ),
    "report": Job(
        "10 runs of 100,000 episodes", "report", lambda n: ([many_runs(10 * n)], {"out": out()})
    ),
    "eval": Job("100 episodes of 500 steps", "eval", lambda n: ([RUN], {"episodes": 100 * n})),
    "watch": Job(
        "1 episode of 500 steps", "watch", lambda n: ([RUN], {"episodes": n, "out": out(".gif")})
    ),
    "export": Job("4,600 weights", "export", lambda n: ([wide_run(n)], {"out": out(".onnx")})),
    "check": Job("20 episodes", "check", lambda n: (["CartPole-v1"], {"episodes": 20 * n})),
    "tune": Job(
        "4 trials of 20,000 steps",
        "tune",
        lambda n: (["CartPole-v1"], {"trials": 4 * n, "steps": 20_000, "out": out()}),
    ),
    "recipes": Job("", "recipes", lambda n: (["ppo"], {})),
    "act": Job("10,000 calls", "act", lambda n: ([RUN, 10_000 * n], {})),
    **{
        f"compute_{name}, {size}": computing(f"compute_{name}", steps)
        for name in ("returns", "advantages", "gae")
        for size, steps in (("short", 10), ("long", 1_000_000))
    },
}


def cells(first, usual, large):
    def seconds(run):
        return f"{run.seconds:.0f}" if run.seconds >= 9.95 else f"{run.seconds:.2g}"

    return [*map(seconds, (first, usual, large)), f"{usual.megabytes:.0f}, {large.megabytes:.0f}"]


def through_the_command(job):
    if job.function not in COMMANDS:
        return [""] * 4
    with tempfile.TemporaryDirectory() as cache:
        calls = map(job.call, SCALES)
        return cells(*(command(job.function, *a, cache=cache, **options) for a, options in calls))


def print_row(*row):
    print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    command("train", "CartPole-v1", steps=100_000, out=RUN)
    later = "again", "×10", "MB"
    print_row("job", "usual size", "command: first", *later, "Python: first", *later)
    print_row("---", "---", *["--:"] * 8)
    try:
        for name in sys.argv[1:] or JOBS:
            job = JOBS[name]
            in_python = cells(*from_python(job.function, *map(job.call, SCALES)))
            print_row(name, job.size, *through_the_command(job), *in_python)
    finally:
        shutil.rmtree(SCRATCH)
