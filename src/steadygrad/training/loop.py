"""The one training loop: advance, check, log and save, until the budget is spent."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int64

from steadygrad.envs.host_sampler import AbandonedError
from steadygrad.errors import RunError
from steadygrad.runs.board import Board
from steadygrad.runs.checkpoint import load_checkpoint, save_checkpoint
from steadygrad.runs.folder import RunFolder, RunStatus
from steadygrad.runs.history import Budget, Score, Status
from steadygrad.runs.logs import Log
from steadygrad.runs.policy_file import save_policy
from steadygrad.training import health
from steadygrad.training.control import Control, log
from steadygrad.training.engines import Engine
from steadygrad.training.ledger import Columns, Ledger
from steadygrad.training.scoring import cap_notes, plan_scoring
from steadygrad.training.state import State


class Snapshot(NamedTuple):
    """A moment between chunks, which is what a checkpoint holds."""

    state: State
    ledger: Ledger
    log_sizes: Int64[np.ndarray, "2"]
    entropy: np.float32


def starting_point(folder: RunFolder, fresh: State) -> Snapshot:
    """The folder's checkpoint or, without one, the fresh state."""
    ledger = Ledger.empty(len(fresh.discounted_return))
    start = Snapshot(fresh, ledger, np.zeros(2, np.int64), np.float32("nan"))
    saved = load_checkpoint(folder, start)
    return start if saved is None else saved._replace(state=jax.device_put(saved.state))


class Loop:
    """Trains one seed in its folder. `good` is always a moment that is safe to save."""

    def __init__(
        self,
        folder: RunFolder,
        engine: Engine,
        start: Snapshot,
        control: Control,
        eval_episodes: int | None,
    ) -> None:
        self.folder, self.engine, self.good, self.control = folder, engine, start, control
        self.learner, self.budget = engine.program.learner, Budget(**folder.settings["budget"])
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
        self.engine.heed(self.control.stopping)
        with ExitStack() as stack:
            files = self.folder.episodes_file, self.folder.metrics_file
            self.logs = [
                stack.enter_context(closing(Log(file, int(size))))
                for file, size in zip(files, self.good.log_sizes, strict=True)
            ]
            self.board = None
            if self.control.tensorboard:
                board = Board(self.folder.path, int(self.good.ledger.steps))
                self.board = stack.enter_context(closing(board))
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
            if stopped or self.control.stopping.is_set():
                return "unfinished"
            if time.monotonic() - last_save >= self.control.checkpoint_every:
                self._save("unfinished")
                last_save = time.monotonic()
            stopped = self.control.callback_stops(self._each_update(self._advance()))

        self._judge()
        return "finished"

    def _judge(self) -> None:
        """Score the final policy on fresh episodes, and say if it has collapsed."""
        logged, ledger, task = self.folder.episodes(), self.good.ledger, self.learner.task
        under_way, began = int(ledger.open_length.max()), time.perf_counter()
        episodes, cap = plan_scoring(
            self.eval_episodes, int(ledger.steps), logged["length"], under_way, task.time_limit
        )
        fresh = None
        if episodes:
            seed, stopping = self.folder.settings["seed"], self.control.stopping
            fresh, _, capped = self.engine.play(self.good.state, episodes, seed, cap, stopping)
            self.score = Score(float(fresh.mean()), episodes, capped, cap)
            self.notes += cap_notes(self.score)
        self.control.scoring_seconds.append(time.perf_counter() - began)
        self.notes += health.collapse_notes(logged["return"], fresh, float(self.good.entropy), task)

    def _advance(self) -> Columns:
        state, journal = self.engine.advance(self.good.state)
        journal, sound = health.until_divergence(journal, state)
        if self.learner.env is not None:
            health.check_environment(journal, self.good.ledger)

        ledger, episodes, metrics = self.good.ledger.enter(
            journal, self.learner.plan.whole_episodes
        )
        logged = metrics["update"] % self.control.log_every == 0
        rows = {name: column[logged] for name, column in metrics.items()}
        self.logs[0].append(episodes)
        self.logs[1].append(rows)
        if self.board:
            self.board.append(rows)
        if not sound:
            raise health.DivergedError(
                f"The weights became NaN or infinite by step {ledger.steps:,}. Try a lower lr."
            )
        if self.budget.unit == "episodes":
            health.check_episodes_end(ledger)

        sizes = np.array([file.size for file in self.logs])
        self.good = Snapshot(state, ledger, sizes, metrics["entropy"][-1])
        recent = episodes["return"][-20:].mean() if len(episodes["return"]) else math.nan
        settings = self.folder.settings
        self.control.progress.advance(settings["label"], settings["seed"], self._fraction, recent)
        return metrics

    def _save(self, status: Status) -> None:
        """In this order, a crash at any point leaves files that agree well enough to go on."""
        if self.good is not self._saved:
            for file in self.logs:
                file.sync()
            agent = self.engine.program.agent(jax.device_get(self.good.state)).tree
            save_policy(self.folder.policy_file, agent, self.learner.architecture)
            save_checkpoint(self.folder, self.good)
            self._saved = self.good
        counts = {name: int(getattr(self.good.ledger, name)) for name in ("steps", "episodes")}
        self.folder.write_status(
            RunStatus(status=status, **counts, notes=self.notes, score=self.score)
        )

    def _announce_resumption(self) -> None:
        ledger = self.good.ledger
        if ledger.steps == 0:
            return
        note = f"Continued from step {ledger.steps:,}."
        if self.learner.env is None and ledger.open_length.any():
            self.good = self._saved = self.good._replace(ledger=ledger.restarted())
            note += " The episodes that were under way have restarted."
        self.notes.append(note)
        log.info("%s: %s", self.folder.path, note)

    def _each_update(self, metrics: Columns) -> Iterator[dict[str, Any]]:
        run = {"recipe": self.folder.settings["label"], "seed": self.folder.settings["seed"]}
        for row in zip(*(column.tolist() for column in metrics.values()), strict=True):
            yield run | dict(zip(metrics, row, strict=True))

    @property
    def _fraction(self) -> float:
        return min(getattr(self.good.ledger, self.budget.unit) / self.budget.amount, 1)
