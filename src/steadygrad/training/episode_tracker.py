"""Turning update logs into the rows of the logs, in 64 bits and raw units."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float64, Int64

from steadygrad.compiling import undefined_as_nan
from steadygrad.envs.info import SUCCESS, InfoKeys, Totals, add_steps, episode_columns
from steadygrad.training.update_log import Event, UpdateLog

Columns = dict[str, np.ndarray]


class EpisodeTracker(NamedTuple):
    """The counts so far, and the part played of each episode that is under way."""

    steps: np.int64
    episodes: np.int64
    updates: np.int64
    open_return: Float64[np.ndarray, " envs"]
    open_length: Int64[np.ndarray, " envs"]
    open_info: Totals | None  # of the asked keys, if there are any

    @classmethod
    def empty(cls, num_envs: int, keys: InfoKeys = ()) -> EpisodeTracker:
        zero, info = np.int64(0), np.zeros((num_envs, 3, len(keys))) if keys else None
        return cls(zero, zero, zero, np.zeros(num_envs), np.zeros(num_envs, np.int64), info)

    def restarted(self) -> EpisodeTracker:
        """Without the episodes under way, which a host environment cannot take up again."""
        return EpisodeTracker(*self[:3], *jax.tree.map(np.zeros_like, self[3:]))

    def enter(
        self, update_log: UpdateLog, whole_episodes: bool, keys: InfoKeys = ()
    ) -> tuple[EpisodeTracker, Columns, Columns]:
        """The new tracker, a row for each episode that ended, and a row for each update."""
        valid, ended = (update_log.events & int(flag) > 0 for flag in (Event.VALID, Event.ENDED))
        updates, num_envs = len(valid), len(self.open_return)
        if whole_episodes:
            # They are counted as if played in turn. In order of ending, short ones would lead.
            tracker, lengths = self, valid.sum(1).ravel()
            returns, steps = update_log.reward.sum(1, dtype=np.float64).ravel(), lengths.cumsum()
            info = np.zeros((len(returns), 3, len(keys) + 1))
            episode = np.arange(len(returns)).reshape(updates, 1, num_envs)
            _add_info(info, np.broadcast_to(episode, valid.shape), update_log, valid)
        else:
            tracker, *closed = self._close_episodes(update_log, valid, ended, len(keys))
            complete = update_log.events & int(Event.STAGGERED) == 0
            returns, lengths, info = (column[complete[ended]] for column in closed)
            ended = ended & complete
            steps = valid.cumsum()[ended.ravel()]
        numbers = self.episodes + 1 + np.arange(len(returns))
        episodes = {"step": self.steps + steps, "episode": numbers, "return": returns}

        counts = ended.sum((1, 2))
        update = np.repeat(np.arange(updates), counts)

        def means(values: np.ndarray) -> np.ndarray:
            given = ~np.isnan(values)
            number = np.bincount(update[given], minlength=updates)
            return np.bincount(update[given], values[given], updates) / np.where(
                number, number, np.nan
            )

        metrics = {
            "step": self.steps + valid.sum((1, 2)).cumsum(),
            "episode": self.episodes + counts.cumsum(),
            "update": self.updates + 1 + np.arange(updates),
            "return": means(returns),
            "reward": update_log.reward.sum((1, 2), np.float64) / np.maximum(valid.sum((1, 2)), 1),
        }
        tracker = tracker._replace(
            steps=metrics["step"][-1],
            episodes=metrics["episode"][-1],
            updates=metrics["update"][-1],
        )
        metrics |= dict(sorted(update_log.metrics.items()))
        extra = episode_columns(info, keys)
        for name, values in extra.items():
            values = np.nan_to_num(values) if name == SUCCESS.column else values
            metrics[f"info_{name}" if name in metrics else name] = means(values)
        return tracker, episodes | {"length": lengths} | extra, metrics

    def _close_episodes(
        self, update_log: UpdateLog, valid: np.ndarray, ended: np.ndarray, keys: int
    ) -> tuple[EpisodeTracker, Float64[np.ndarray, " ended"], Int64[np.ndarray, " ended"], Totals]:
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
        info = np.zeros((len(returns), 3, keys + 1))
        if keys:
            info[:num_envs, :, :keys] = self.open_info
        _add_info(info, episode.reshape(valid.shape), update_log, valid)
        if keys:
            tracker = tracker._replace(open_info=info[still_open, :, :keys])
        return tracker, returns[episode[ended]], lengths[episode[ended]], info[episode[ended]]


def _add_info(
    totals: Totals, episode: np.ndarray, update_log: UpdateLog, valid: np.ndarray
) -> None:
    if update_log.info is not None:
        add_steps(totals, episode[valid], undefined_as_nan(update_log.info[valid]))
