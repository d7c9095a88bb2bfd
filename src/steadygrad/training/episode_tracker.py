"""Turning journals into the rows of the logs, in 64 bits and raw units."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int64

from steadygrad.training.update_log import Event, UpdateLog

Columns = dict[str, np.ndarray]


class EpisodeTracker(NamedTuple):
    """The counts so far, and the part played of each episode that is under way."""

    steps: np.int64
    episodes: np.int64
    updates: np.int64
    open_return: Float64[np.ndarray, " envs"]
    open_length: Int64[np.ndarray, " envs"]

    @classmethod
    def empty(cls, num_envs: int) -> EpisodeTracker:
        zero = np.int64(0)
        return cls(zero, zero, zero, np.zeros(num_envs), np.zeros(num_envs, np.int64))

    def restarted(self) -> EpisodeTracker:
        """Without the episodes under way, which a host environment cannot take up again."""
        return self._replace(open_return=0 * self.open_return, open_length=0 * self.open_length)

    def enter(
        self, update_log: UpdateLog, whole_episodes: bool
    ) -> tuple["EpisodeTracker", Columns, Columns]:
        """The new tracker, a row for each episode that ended, and a row for each update."""
        valid, ended = (update_log.events & int(flag) > 0 for flag in (Event.VALID, Event.ENDED))
        updates = len(valid)
        if whole_episodes:
            # They are counted as if played in turn. In order of ending, short ones would lead.
            tracker, lengths = self, valid.sum(1).ravel()
            returns, steps = update_log.reward.sum(1, dtype=np.float64).ravel(), lengths.cumsum()
        else:
            tracker, returns, lengths = self._close_episodes(update_log, valid, ended)
            complete = update_log.events & int(Event.STAGGERED) == 0
            returns, lengths = returns[complete[ended]], lengths[complete[ended]]
            ended = ended & complete
            steps = valid.cumsum()[ended.ravel()]
        numbers = self.episodes + 1 + np.arange(len(returns))
        episodes = {"step": self.steps + steps, "episode": numbers, "return": returns}

        counts = ended.sum((1, 2))
        totals = np.bincount(np.repeat(np.arange(updates), counts), returns, updates)
        metrics = {
            "step": self.steps + valid.sum((1, 2)).cumsum(),
            "episode": self.episodes + counts.cumsum(),
            "update": self.updates + 1 + np.arange(updates),
            "return": totals / np.where(counts, counts, np.nan),
            "reward": update_log.reward.sum((1, 2), np.float64) / np.maximum(valid.sum((1, 2)), 1),
        }
        tracker = tracker._replace(
            steps=metrics["step"][-1],
            episodes=metrics["episode"][-1],
            updates=metrics["update"][-1],
        )
        return (
            tracker,
            episodes | {"length": lengths},
            metrics | dict(sorted(update_log.metrics.items())),
        )

    def _close_episodes(
        self, update_log: UpdateLog, valid: np.ndarray, ended: np.ndarray
    ) -> tuple["EpisodeTracker", Float64[np.ndarray, " ended"], Int64[np.ndarray, " ended"]]:
        num_envs = len(self.open_return)
        ended = ended.reshape(-1, num_envs)
        # Number the episodes so that each environment's k-th is k · num_envs + its index.
        episode = (ended.cumsum(0) - ended) * num_envs + np.arange(num_envs)
        still_open = ended.sum(0) * num_envs + np.arange(num_envs)

        def sums(carried: np.ndarray, per_step: np.ndarray) -> np.ndarray:
            # bincount adds in order, so a sum does not depend on where the chunks were cut.
            index, values = np.append(np.arange(num_envs), episode), np.append(carried, per_step)
            return np.bincount(index, values, still_open.max() + 1)

        returns = sums(self.open_return, update_log.reward)
        lengths = sums(self.open_length, valid).astype(np.int64)
        tracker = self._replace(open_return=returns[still_open], open_length=lengths[still_open])
        return tracker, returns[episode[ended]], lengths[episode[ended]]
