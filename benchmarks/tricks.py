"""What each of our workarounds for XLA on a CPU buys: python benchmarks/tricks.py [TRICK...]

It prints how many times longer a workload takes without the trick: medians of rounds that take
turns. The comments in policies/kernels.py and compiling.py have the figures.
"""

import argparse
import json
import sys
import tempfile
import timeit
from statistics import median
from unittest.mock import patch

from harness import process
from speed import NARROW, WIDE, ppo, shape

K, C = "steadygrad.policies.kernels", "steadygrad.compiling"
WORKLOADS = {
    "narrow": ["CartPole-v1", ppo(NARROW, 0.01), "--steps=1e6"],
    "wide": ["CartPole-v1", ppo(WIDE, 0.01), "--steps=1e6"],
    "reinforce": ["CartPole-v1", "reinforce:baseline=value", "--steps=1e6"],
    "trpo": ["Pendulum-v1", "trpo", "--steps=2e5"],
    "breakout": ["ALE/Breakout-v5", ppo(shape(8, 128, 4, 4), 0.01), "--steps=2048"],
}


def replace(target, value):
    patch(target, value).start()


def plain_columns():
    from steadygrad.policies.kernels import _slide

    replace(f"{K}._columns_as_channels", lambda x, w, step: _slide(x, w, (step, step), "VALID"))


def use_plain(name, plain):
    from steadygrad.policies import kernels

    replace(f"{K}.{name}", getattr(kernels, plain))


def plain_loops():
    from steadygrad.cli import process

    process._XLA_FLAGS = process._XLA_FLAGS[1:]


# How to turn each off, and the workloads that it is for.
TRICKS = {
    "one-row": (lambda: replace(f"{K}.ONE_ROW", 0), ["act"]),
    "thin-inputs": (lambda: replace(f"{K}.THIN_INPUTS", 0), ["narrow", "wide"]),
    "thin-outputs": (lambda: replace(f"{K}.THIN_OUTPUTS", 0), ["narrow", "wide"]),
    "few-rows": (lambda: replace(f"{K}.FEW_ROWS", 0), ["narrow"]),
    "few-options": (lambda: replace(f"{K}.FEW_OPTIONS", 0), ["narrow", "wide"]),
    "matmul-backward": (lambda: use_plain("_matmul_with_vjp", "_matmul"), ["narrow", "wide"]),
    "columns": (plain_columns, ["breakout"]),
    "conv-backward": (lambda: use_plain("_convolve_with_vjp", "_convolve_forward"), ["breakout"]),
    "few-images": (lambda: replace(f"{K}.PIXELS_AT_ONCE", 2**40), ["breakout"]),
    "blocks": (lambda: replace(f"{C}.CPU_BLOCK", 2**16), ["reinforce", "trpo"]),
    "serial-loops": (lambda: replace(f"{C}.ONE_CORE_OPTIONS", None), ["narrow", "wide"]),
    "whole-loops": (plain_loops, ["narrow"]),
}


def run_here(trick, workload, out):
    """Print the workload's result as JSON, in a process that has not started JAX."""
    if trick in TRICKS:
        TRICKS[trick][0]()
    if workload == "act":
        import steadygrad as sg

        policy = sg.train("CartPole-v1", steps=1, out=out).policy
        times = timeit.repeat(lambda: policy.act([0.0] * 4), number=1000, repeat=7)
        return print(json.dumps({"seconds": {"train": median(times)}}))
    from steadygrad.cli.main import main

    sys.argv[1:] = "train", *WORKLOADS[workload], "--eval-episodes=0", f"--out={out}", "--json"
    return main()


def seconds(trick, workload, cache):
    with tempfile.TemporaryDirectory() as out:
        child = sys.executable, __file__, "--here", trick, workload, f"{out}/run"
        return process(*child, cache=cache).answer["seconds"]["train"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tricks", nargs="*", default=TRICKS, help=", ".join(TRICKS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        sys.exit(run_here(*arguments.here))
    with tempfile.TemporaryDirectory() as cache:
        for name in arguments.tricks:
            for workload in TRICKS[name][1]:
                ratios = [
                    seconds(name, workload, cache) / seconds("none", workload, cache)
                    for _ in range(arguments.repeats)
                ]
                each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
                print(f"{name} on {workload}: {median(ratios):.2f}x ({each})", flush=True)
