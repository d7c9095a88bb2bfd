"""The episodes of one seed, from a run folder or a user's own log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

Unit = Literal["steps", "episodes", "logged steps"]
Status = Literal["finished", "unfinished", "diverged", "failed"]


@dataclass(frozen=True)
class Budget:
    """How long each seed trains."""

    amount: int
    unit: Unit


@dataclass(frozen=True)
class Score:
    """The final policy's mean return on fresh episodes."""

    mean: float
    episodes: int
    capped: int  # how many of them were stopped after `max_steps`
    max_steps: int
    info: dict[str, float] = field(default_factory=dict)  # the mean of each number from `info`


@dataclass(frozen=True)
class Best:
    """The policy that did best in the evaluations during training."""

    step: int
    score: Score  # on the episodes of the final policy's score, which played no part in choosing it


@dataclass(frozen=True)
class History:
    """One row for each finished episode, in the order in which they ended."""

    label: str
    seed: int | str
    returns: Float[np.ndarray, " episodes"]
    steps: Int[np.ndarray, " episodes"] | None  # the count when each ended; a log may lack it
    episodes: Int[np.ndarray, " episodes"] | None  # counted from 1; a log may skip some
    budget: Budget
    steps_used: int | None
    status: Status = "finished"
    env: str | None = None
    score: float | None = None  # only a finished run folder has one
    info: Mapping[str, float] = field(default_factory=dict)  # over the episodes of the score
    best_score: float | None = None  # of the best evaluated policy, on the episodes of the score
    eval_env: str | None = None  # the task of the score, if it is not that of training
    recipe: Mapping[str, Any] | None = None  # its name, and the settings that the user gave
    learns: bool = True  # random play or a rule has a score, but no episodes of training

    @property
    def episodes_used(self) -> int | None:
        return None if self.episodes is None else int(self.episodes.max(initial=0))

    @property
    def ended_at(self) -> Int[np.ndarray, " episodes"]:
        """When each episode ended, in the budget's unit."""
        counts = self.episodes if self.budget.unit == "episodes" else self.steps
        assert counts is not None
        return counts

    @property
    def final_return(self) -> float | None:
        """The mean return of the episodes that ended in the last tenth of the budget."""
        late = self.returns[self.ended_at * 10 > self.budget.amount * 9]
        return float(late.mean()) if late.size else None
