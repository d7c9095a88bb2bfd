"""What --ray costs, on two local nodes: unshare --map-root-user --net python benchmarks/ray_cost.py

Both sides have the same two cores, and have each trained once before they are timed.
"""

import sys
import tempfile
import time

from harness import HERE

import steadygrad as sg

sys.path.append(str(HERE.parent / "tests" / "training" / "ray"))
from two_nodes import two_nodes

STEPS, SEEDS = 1_200_000, 4


def seconds(steps, seeds, **options):
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        sg.train("CartPole-v1", steps=steps, seeds=seeds, out=out, **options)
        return time.perf_counter() - began


def first_and_later(**options):
    return seconds(65_536, 2, **options), seconds(STEPS, SEEDS, **options)


if __name__ == "__main__":
    local = first_and_later()
    with two_nodes() as (cluster, _):
        import ray

        ray.init(cluster.address, logging_level="error")
        remote = first_and_later(ray=cluster.address)
        ray.shutdown()
    print(f"the first short runs: {local[0]:.1f} s here, {remote[0]:.1f} s on Ray")
    print(f"{SEEDS} runs: {local[1]:.1f} s here, {remote[1]:.1f} s on Ray")
    print(f"cost: {remote[1] / local[1] - 1:.1%}")
