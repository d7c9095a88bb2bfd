"""The one training loop: advance, check, log and save, until the budget is spent."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int64

from steadygrad.envs.host.sampler import AbandonedError
from steadygrad.errors import RunError
from steadygrad.policies.policy_file import save_policy
from steadygrad.runs.checkpoint import load_checkpoint, save_checkpoint
from steadygrad.runs.folder import RunFolder, RunStatus
from steadygrad.runs.history import Budget, Score, Status
from steadygrad.runs.logs import Log
from steadygrad.runs.tensorboard import TensorBoardWriter
from steadygrad.state import State
from steadygrad.training import health
from steadygrad.training.devices.engines import Engine
from steadygrad.training.episode_tracker import Columns, EpisodeTracker
from steadygrad.training.hooks import Hooks, log
from steadygrad.training.scoring import cap_notes, plan_scoring


class Snapshot(NamedTuple):
    """A moment between chunks, which is what a checkpoint holds."""

    state: State
    tracker: EpisodeTracker
    log_sizes: Int64[np.ndarray, "2"]
    entropy: np.float32


def starting_point(folder: RunFolder, fresh: State) -> Snapshot:
    """The folder's checkpoint or, without one, the fresh state."""
    tracker = EpisodeTracker.empty(len(fresh.discounted_return))
    start = Snapshot(fresh, tracker, np.zeros(2, np.int64), np.float32("nan"))
    saved = load_checkpoint(folder, start)
    return start if saved is None else saved._replace(state=jax.device_put(saved.state))


class Loop:
    """Trains one seed in its folder. `good` is always a moment that is safe to save."""

    def __init__(
        self,
        folder: RunFolder,
        engine: Engine,
        start: Snapshot,
        hooks: Hooks,
        eval_episodes: int | None,
    ) -> None:
        self.folder, self.engine, self.good, self.hooks = folder, engine, start, hooks
        self.algorithm, self.budget = engine.program.algorithm, Budget(**folder.settings["budget"])
        self.notes: list[str] = []
        self._saved, self.eval_episodes = start, eval_episodes
        self.score: Score | None = None

    def run(self) -> None:
        """Train until finished or stopped. A failure is recorded in the folder, then raised."""
        if self.folder.status().status == "finished":  # it only lacks the score that is asked for
            with suppress(AbandonedError):
                self._judge()
                self._save("finished")
            return
        self._announce_resumption()
        self.engine.set_stop_event(self.hooks.stopping)
        with ExitStack() as stack:
            files = self.folder.episodes_file, self.folder.metrics_file
            self.logs = [
                stack.enter_context(closing(Log(file, int(size))))
                for file, size in zip(files, self.good.log_sizes, strict=True)
            ]
            self.tensorboard = None
            if self.hooks.tensorboard:
                tensorboard = TensorBoardWriter(self.folder.path, int(self.good.tracker.steps))
                self.tensorboard = stack.enter_context(closing(tensorboard))
            try:
                self._save(self._train())
            except AbandonedError:
                self._save("unfinished")
            except Exception as error:
                self.notes.append(str(error))
                with suppress(RunError):  # the first error is the one to report
                    self._save("diverged" if isinstance(error, health.DivergedError) else "failed")
                raise

    def _train(self) -> Status:
        last_save, stopped = time.monotonic(), False
        while self._fraction < 1:
            if stopped or self.hooks.stopping.is_set():
                return "unfinished"
            if time.monotonic() - last_save >= self.hooks.checkpoint_every:
                self._save("unfinished")
                last_save = time.monotonic()
            stopped = self.hooks.callback_stops(self._each_update(self._advance()))

        self._judge()
        return "finished"

    def _judge(self) -> None:
        """Score the final policy on fresh episodes, and say if it has collapsed."""
        logged, tracker, task = self.folder.episodes(), self.good.tracker, self.algorithm.task
        under_way, began = int(tracker.open_length.max()), time.perf_counter()
        episodes, cap = plan_scoring(
            self.eval_episodes, int(tracker.steps), logged["length"], under_way, task.time_limit
        )
        fresh = None
        if episodes:
            seed, stopping = self.folder.settings["seed"], self.hooks.stopping
            fresh, _, capped = self.engine.play(self.good.state, episodes, seed, cap, stopping)
            self.score = Score(float(fresh.mean()), episodes, capped, cap)
            self.notes += cap_notes(self.score)
        self.hooks.scoring_seconds.append(time.perf_counter() - began)
        self.notes += health.collapse_notes(logged["return"], fresh, float(self.good.entropy), task)

    def _advance(self) -> Columns:
        state, update_log = self.engine.advance(self.good.state)
        update_log, sound = health.until_divergence(update_log, state)
        if self.algorithm.env is not None:
            health.check_environment(update_log, self.good.tracker)

        tracker, episodes, metrics = self.good.tracker.enter(
            update_log, self.algorithm.batch_shape.whole_episodes
        )
        logged = metrics["update"] % self.hooks.log_every == 0
        rows = {name: column[logged] for name, column in metrics.items()}
        self.logs[0].append(episodes)
        self.logs[1].append(rows)
        if self.tensorboard:
            self.tensorboard.append(rows)
        if not sound:
            raise health.DivergedError(
                f"The weights became NaN or infinite by step {tracker.steps:,}. Try a lower lr."
            )
        if self.budget.unit == "episodes":
            health.check_episodes_end(tracker)

        sizes = np.array([file.size for file in self.logs])
        self.good = Snapshot(state, tracker, sizes, metrics["entropy"][-1])
        recent = episodes["return"][-20:].mean() if len(episodes["return"]) else math.nan
        settings = self.folder.settings
        self.hooks.progress.advance(settings["label"], settings["seed"], self._fraction, recent)
        return metrics

    def _save(self, status: Status) -> None:
        """In this order, a crash at any point leaves files that agree well enough to go on."""
        if self.good is not self._saved:
            for file in self.logs:
                file.sync()
            agent = self.engine.program.agent(jax.device_get(self.good.state)).tree
            save_policy(self.folder.policy_file, agent, self.algorithm.architecture)
            save_checkpoint(self.folder, self.good)
            self._saved = self.good
        counts = {name: int(getattr(self.good.tracker, name)) for name in ("steps", "episodes")}
        self.folder.write_status(
            RunStatus(status=status, **counts, notes=self.notes, score=self.score)
        )

    def _announce_resumption(self) -> None:
        tracker = self.good.tracker
        if tracker.steps == 0:
            return
        note = f"Continued from step {tracker.steps:,}."
        if self.algorithm.env is None and tracker.open_length.any():
            self.good = self._saved = self.good._replace(tracker=tracker.restarted())
            note += " The episodes that were under way have restarted."
        self.notes.append(note)
        log.info("%s: %s", self.folder.path, note)

    def _each_update(self, metrics: Columns) -> Iterator[dict[str, Any]]:
        run = {"recipe": self.folder.settings["label"], "seed": self.folder.settings["seed"]}
        for row in zip(*(column.tolist() for column in metrics.values()), strict=True):
            yield run | dict(zip(metrics, row, strict=True))

    @property
    def _fraction(self) -> float:
        return min(getattr(self.good.tracker, self.budget.unit) / self.budget.amount, 1)
