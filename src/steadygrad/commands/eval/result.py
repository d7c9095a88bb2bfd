"""What `eval` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from steadygrad.envs.source import EnvSource
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Result, Table
from steadygrad.runs.env_args import encode_args
from steadygrad.runs.folder import env_title


@dataclass(repr=False, eq=False)
class Evaluation(Result):
    run: Path
    env: EnvSource
    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    capped: int  # episodes that were stopped at the cap
    greedy: bool
    cap: int

    @property
    def title(self) -> str:
        return f"{self.run} on {env_title(self.env.name, self.env.args)}"

    @property
    def summary(self) -> Summary:
        return Summary.from_values(self.returns.tolist())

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
        title = f"{self.title}, {'greedy' if self.greedy else 'sampled'} actions"
        stopped = f"stopped at the cap of {self.cap:,} steps (--max-steps)"
        notes = [f"{self.capped} episodes were {stopped}."] if self.capped else []
        return Table(columns, [row], title, notes)

    def to_json(self) -> dict[str, Any]:
        episodes = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        summary = {"mean": self.mean, "sd": self.sd, "greedy": self.greedy}
        summary |= {"env": self.env.name, "env_args": encode_args(self.env.args)}  # type: ignore[dict-item]
        return summary | episodes | {"capped": self.capped, "max_steps": self.cap}
