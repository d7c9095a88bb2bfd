"""What evaluations, --info and the score add to a command: python benchmarks/options.py

The commands with and without each option take turns. Each figure is a median over the rounds.
"""

import tempfile
from statistics import median

from harness import command

ROUNDS = 5
REPORTING = "support/busy_env.py:Reporting"


def seconds(env, **options):
    with tempfile.TemporaryDirectory() as out:
        return command("train", env, out=out, **options).answer["seconds"]


def report(name, env, common, option):
    seconds(env, **common, **option)  # it fills the compilation cache
    pairs = [(seconds(env, **common), seconds(env, **common, **option)) for _ in range(ROUNDS)]
    added = sorted(with_it["train"] / without["train"] - 1 for without, with_it in pairs)
    scoring = median(without["score"] / without["total"] for without, _ in pairs)
    print(
        f"{name}: {median(added):+.1%} of training ({added[0]:+.1%} to {added[-1]:+.1%}); "
        f"the score is {scoring:.1%} of the command",
        flush=True,
    )


if __name__ == "__main__":
    report("10 evaluations, CartPole", "CartPole-v1", {"steps": 10**5}, {"eval_every": 10**4})
    report("10 evaluations, Pendulum", "Pendulum-v1", {"steps": 3e5}, {"eval_every": 3e4})
    in_process = {"steps": 5e4, "workers": 0}
    report("5 keys, Python at 20 µs a step", REPORTING, in_process, {"info": "a,b,c,d,e"})
