"""Turning journals into the rows of the logs, in 64 bits and raw units."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, Int64

from steadygrad.training.journal import Event, Journal

Columns = dict[str, np.ndarray]


class Ledger(NamedTuple):
    """The counts so far, and the part played of each episode that is under way."""

    steps: np.int64
    episodes: np.int64
    updates: np.int64
    open_return: Float64[np.ndarray, " copies"]
    open_length: Int64[np.ndarray, " copies"]

    @classmethod
    def empty(cls, copies: int) -> "Ledger":
        zero = np.int64(0)
        return cls(zero, zero, zero, np.zeros(copies), np.zeros(copies, np.int64))

    def restarted(self) -> "Ledger":
        """Without the episodes under way, which a host environment cannot take up again."""
        return self._replace(open_return=0 * self.open_return, open_length=0 * self.open_length)

    def enter(self, journal: Journal, whole_episodes: bool) -> tuple["Ledger", Columns, Columns]:
        """The new ledger, a row for each episode that ended, and a row for each update."""
        valid, ended = (journal.events & int(flag) > 0 for flag in (Event.VALID, Event.ENDED))
        updates = len(valid)
        if whole_episodes:
            # They are counted as if played in turn. In order of ending, short ones would lead.
            ledger, lengths = self, valid.sum(1).ravel()
            returns, steps = journal.reward.sum(1, dtype=np.float64).ravel(), lengths.cumsum()
        else:
            ledger, returns, lengths = self._close_episodes(journal, valid, ended)
            complete = journal.events & int(Event.STAGGERED) == 0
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
            "reward": journal.reward.sum((1, 2), np.float64) / np.maximum(valid.sum((1, 2)), 1),
        }
        ledger = ledger._replace(
            steps=metrics["step"][-1],
            episodes=metrics["episode"][-1],
            updates=metrics["update"][-1],
        )
        return (
            ledger,
            episodes | {"length": lengths},
            metrics | dict(sorted(journal.metrics.items())),
        )

    def _close_episodes(
        self, journal: Journal, valid: np.ndarray, ended: np.ndarray
    ) -> tuple["Ledger", Float64[np.ndarray, " ended"], Int64[np.ndarray, " ended"]]:
        copies = len(self.open_return)
        ended = ended.reshape(-1, copies)
        # Number the episodes so that each copy's k-th is k · copies + copy.
        episode = (ended.cumsum(0) - ended) * copies + np.arange(copies)
        still_open = ended.sum(0) * copies + np.arange(copies)

        def sums(carried: np.ndarray, per_step: np.ndarray) -> np.ndarray:
            # bincount adds in order, so a sum does not depend on where the chunks were cut.
            index, values = np.append(np.arange(copies), episode), np.append(carried, per_step)
            return np.bincount(index, values, still_open.max() + 1)

        returns = sums(self.open_return, journal.reward)
        lengths = sums(self.open_length, valid).astype(np.int64)
        ledger = self._replace(open_return=returns[still_open], open_length=lengths[still_open])
        return ledger, returns[episode[ended]], lengths[episode[ended]]
