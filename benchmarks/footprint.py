"""The time that `act` takes, and peak memory as a run grows: python benchmarks/footprint.py"""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import steadygrad as sg


def peak_megabytes(*arguments):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "steadygrad", *map(str, arguments), "--out", out]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def act_microseconds(env, size, greedy):
    with tempfile.TemporaryDirectory() as out:
        policy = sg.train(env, steps=1, out=out).policy
    observation = np.zeros(size, np.float32)
    times = timeit.repeat(lambda: policy.act(observation, greedy=greedy), number=1000, repeat=7)
    return 1000 * np.median(times)


if __name__ == "__main__":
    for backend, steps in (("compiled", 400_000), ("gymnasium", 70_000)):
        run = "train", "CartPole-v1", "--backend", backend, "--steps"
        # The first fills the compilation cache, which would otherwise set its peak.
        _, usual, longer = (peak_megabytes(*run, n) for n in (steps, steps, 10 * steps))
        print(f"{backend}: {usual:.0f} MB at {steps:,} steps, {longer:.0f} MB at ten times that")
    for env, size in (("CartPole-v1", 4), ("Pendulum-v1", 3)):
        sampled, greedy = (act_microseconds(env, size, greedy) for greedy in (False, True))
        print(f"act on {env}: {sampled:.0f} µs sampled, {greedy:.0f} µs greedy")
