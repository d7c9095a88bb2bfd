"""Times calls of one of steadygrad's functions, after JAX has started: calls.py NAME CALLS"""

import json
import resource
import sys
import time
from functools import partial

import jax
import numpy as np

import steadygrad as sg


def prepared(name, arguments, options):
    """The call, with its inputs made. JSON cannot hold those of `act` and `compute_`."""
    if name == "act":
        (run, calls), observation = arguments, np.zeros(4, np.float32)
        policy = sg.load(run)
        return lambda: [policy.act(observation) for _ in range(calls)]
    if name.startswith("compute_"):
        numbers = np.random.default_rng(0).normal(size=arguments[0])
        rarely = numbers > 2
        arguments = {
            "compute_returns": [numbers],
            "compute_advantages": [numbers, numbers[::-1]],
            "compute_gae": [numbers, numbers, numbers, rarely, rarely],
        }[name]
    return partial(getattr(sg, name), *arguments, **options)


def timed(call):
    began = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - began
    answer = result.to_json() if hasattr(result, "to_json") else None
    return answer, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    jax.devices()
    print(json.dumps([timed(prepared(sys.argv[1], *call)) for call in json.loads(sys.argv[2])]))
