"""What `eval` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from steadygrad.envs.info import info_means, info_title
from steadygrad.envs.player import Episodes
from steadygrad.envs.source import EnvSource
from steadygrad.reports import plots
from steadygrad.reports.statistics import Summary
from steadygrad.reports.tables import Cell, Result, Table, format_cell
from steadygrad.runs.env_args import encode_args
from steadygrad.runs.folder import env_title

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Played(NamedTuple):
    name: str
    episodes: Episodes


@dataclass(repr=False, eq=False)
class Evaluation(Result):
    """The episodes of one policy, or of each seed of a run. Several seeds' are in turn."""

    name: str
    env: EnvSource
    played: list[Played]
    actions: str | None  # greedy or sampled; None for a rule or random play
    best: bool
    cap: int

    @property
    def returns(self) -> Float[np.ndarray, " episodes"]:
        return np.concatenate([each.episodes.returns for each in self.played])

    @property
    def lengths(self) -> Int[np.ndarray, " episodes"]:
        return np.concatenate([each.episodes.lengths for each in self.played])

    @property
    def per_seed(self) -> list[float]:
        return [float(each.episodes.returns.mean()) for each in self.played]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def sd(self) -> float | None:
        """Over episodes. With several seeds, `per_seed` shows how those differ."""
        return Summary.from_values(self.returns.tolist()).sd

    @property
    def greedy(self) -> bool:
        return self.actions == "greedy"

    @property
    def capped(self) -> int:
        """How many episodes were stopped at the cap."""
        return sum(each.episodes.capped for each in self.played)

    @property
    def info(self) -> dict[str, float]:
        """The mean of each number from `info`, and the success rate as `is_success`."""
        seeds = [each.episodes for each in self.played]
        names = dict.fromkeys(name for seed in seeds for name in seed.info)
        columns = {
            name: np.concatenate([seed.info.get(name, np.nan * seed.returns) for seed in seeds])
            for name in names
        }
        return info_means(columns)

    @property
    def title(self) -> str:
        name = f"The best policy of {self.name}" if self.best else self.name
        title = f"{name} on {env_title(self.env.name, self.env.args)}"
        return f"{title}, {self.actions} actions" if self.actions else title

    def table(self) -> Table:
        keys, notes = list(self.info), []

        def row(episodes: Episodes) -> list[Cell]:
            returns, info = episodes.returns, info_means(episodes.info)
            summary = Summary.from_values(returns.tolist())
            spread = summary.sd, *(summary.ci or (None, None)), returns.min(), returns.max()
            return [
                len(returns),
                summary.mean,
                *spread,
                episodes.lengths.mean(),
                *map(info.get, keys),
            ]

        columns = ["episodes", "mean", "sd", "95% from", "to", "worst", "best", "length"]
        columns, rows = [*columns, *map(info_title, keys)], [row(e.episodes) for e in self.played]
        if len(rows) > 1:
            columns.insert(0, "run")
            rows = [[Path(e.name).name, *cells] for e, cells in zip(self.played, rows, strict=True)]
            low, high = map(format_cell, Summary.from_values(self.per_seed).ci or ())
            notes.append(
                f"Over {len(rows)} seeds, the mean is {format_cell(self.mean)} (95% interval {low} "
                f"to {high}, with the seed as the unit)."
            )
        if self.capped:
            notes.append(
                f"{self.capped} episodes were stopped at the cap of {self.cap:,} steps "
                "(--max-steps)."
            )
        return Table(columns, rows, self.title, notes)

    def plot(self) -> Figure:
        """A histogram of the episodes' returns."""
        axes = (figure := plots.new_figure(7, 3)).subplots()
        plots.style_axes(axes, plots.plain_label(self.title, 70), "Return", "Episodes")
        axes.hist(self.returns, min(len(self.returns), 30), color=plots.colour(1), rwidth=0.9)
        axes.axvline(self.mean, color=plots.INK, lw=1, label=f"mean {format_cell(self.mean)}")
        axes.legend(frameon=False)
        return figure

    def to_json(self) -> dict[str, Any]:
        summary = {"mean": self.mean, "sd": self.sd, "greedy": self.greedy, "info": self.info}
        task = {"env": self.env.name, "env_args": encode_args(self.env.args)}
        episodes = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        seeds = {"runs": [each.name for each in self.played], "per_seed": self.per_seed}
        return {
            **summary,
            **task,
            **episodes,
            **seeds,
            "capped": self.capped,
            "max_steps": self.cap,
        }
