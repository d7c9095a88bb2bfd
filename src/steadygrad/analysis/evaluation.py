"""Scoring a policy on whole episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from steadygrad.analysis.statistics import Summary
from steadygrad.analysis.tables import Result, Table
from steadygrad.envs.simulator import Simulator
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, environment_seeds, generator


@dataclass(repr=False, eq=False)
class Evaluation(Result):
    title: str
    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    greedy: bool
    cap: int
    capped: int  # episodes that were stopped at the cap

    @property
    def summary(self) -> Summary:
        return Summary.of(self.returns.tolist())

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def sd(self) -> float | None:
        return self.summary.sd

    def table(self) -> Table:
        low, high = self.summary.ci or (None, None)
        extremes = self.returns.min(), self.returns.max()
        row = len(self.returns), self.mean, self.sd, low, high, *extremes, self.lengths.mean()
        columns = "episodes", "mean", "sd", "95% from", "to", "worst", "best", "length"
        stopped = (
            f"{self.capped} episodes were stopped at the cap of {self.cap:,} steps (--max-steps)."
        )
        actions = "greedy" if self.greedy else "sampled"
        return Table(
            columns, [row], f"{self.title}, {actions} actions", [stopped] * bool(self.capped)
        )

    def to_json(self) -> dict[str, Any]:
        episodes = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        summary = {"mean": self.mean, "sd": self.sd, "greedy": self.greedy}
        return summary | episodes | {"capped": self.capped, "max_steps": self.cap}


def evaluate(
    policy: Policy,
    simulator: Simulator,
    title: str,
    episodes: int,
    greedy: bool,
    seed: int,
    cap: int,
) -> Evaluation:
    """Each copy plays one episode a round. Taking the first to finish would favour short ones."""
    starts, noise = (generator(seed, Stream.EVALUATION, part) for part in range(2))
    rounds = -(-episodes // simulator.copies)
    shape = rounds, simulator.copies
    returns, lengths, capped = np.zeros(shape), np.zeros(shape, int), 0
    wanted = np.arange(returns.size).reshape(shape) < episodes
    for number, playing in enumerate(wanted):
        now = simulator.reset(environment_seeds(starts, simulator.copies))
        for _ in range(cap):
            actions = policy.commands(now.observation, now.mask, None if greedy else noise)
            now = simulator.step(actions, playing)
            returns[number] += now.reward
            lengths[number] += now.valid
            if not (playing := playing & ~(now.terminated | now.truncated)).any():
                break
        capped += int(playing.sum())
    return Evaluation(title, returns[wanted], lengths[wanted], greedy, cap, capped)
