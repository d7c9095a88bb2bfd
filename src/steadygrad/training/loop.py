"""The one training loop: advance, check, log, evaluate and save, until the budget is spent."""

import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int64

from steadygrad.envs.host.sampler import AbandonedError
from steadygrad.envs.player import Episodes, HostPlayer
from steadygrad.errors import RunError
from steadygrad.policies.agent import Agent
from steadygrad.policies.flat import Flat
from steadygrad.policies.policy_file import save_policy
from steadygrad.runs.checkpoint import load_checkpoint, save_checkpoint
from steadygrad.runs.folder import RunFolder, RunStatus
from steadygrad.runs.history import Best, Score, Status
from steadygrad.state import State
from steadygrad.training import health
from steadygrad.training.callbacks import ChunkPolicies, each_update, logged_columns
from steadygrad.training.devices.engines import Engine
from steadygrad.training.devices.program import Countdown
from steadygrad.training.episode_tracker import Columns, EpisodeTracker
from steadygrad.training.evaluation import RECENT_EPISODES, Evaluator, Scoring, as_score, cap_notes
from steadygrad.training.hooks import Hooks, log
from steadygrad.training.run_logs import RunLogs
from steadygrad.training.run_spec import RunSpec


class Snapshot(NamedTuple):
    """A moment between chunks, which is what a checkpoint holds."""

    state: State
    tracker: EpisodeTracker
    log_sizes: Int64[np.ndarray, "2"]
    entropy: np.float32


def starting_point(folder: RunFolder, spec: RunSpec) -> Snapshot:
    """The folder's checkpoint or, without one, a fresh state."""
    fresh = spec.fresh_state(folder.settings["seed"])
    tracker = EpisodeTracker.empty(len(fresh.discounted_return), spec.environment.info)
    start = Snapshot(fresh, tracker, np.zeros(2, np.int64), np.float32("nan"))
    saved = load_checkpoint(folder, start)
    return start if saved is None else saved._replace(state=jax.device_put(saved.state))


class Loop:
    """Trains one seed in its folder. `good` is always a moment that is safe to save."""

    def __init__(self, folder: RunFolder, spec: RunSpec, engine: Engine, hooks: Hooks) -> None:
        self.folder, self.spec, self.engine, self.hooks = folder, spec, engine, hooks
        self.algorithm, self.plan = engine.program.algorithm, spec.evaluation
        self.good = self._saved = starting_point(folder, spec)
        self.evaluator = Evaluator(
            folder, self.algorithm.architecture, spec.player(), hooks.stopping
        )
        self.notes: list[str] = []
        self.score: Score | None = None
        self.best: Best | None = None

    def run(self) -> None:
        """Train until finished or stopped. A failure is recorded in the folder, then raised."""
        with closing(self.evaluator.player):
            if self.folder.status().status != "finished":
                return self._train_and_save()
            with suppress(AbandonedError):  # it only lacks the score that is asked for
                self._judge()
                self._save("finished")

    def _train_and_save(self) -> None:
        self._announce_resumption()
        self.engine.set_stop_event(self.hooks.stopping)
        _, tracker, sizes, _ = self.good
        with RunLogs(self.folder, tracker, sizes, self.hooks.tensorboard) as self.logs:
            # An evaluation's size follows training's episodes, also those before a resumption.
            self._lengths = _summary(self.folder.episodes()["length"] if self.plan.every else [])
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
        self._evaluate_if_due()  # one that an interruption cut short
        while self._fraction < 1:
            if stopped or self.hooks.stopping.is_set():
                return "unfinished"
            if time.monotonic() - last_save >= self.hooks.checkpoint_every:
                self._save("unfinished")
                last_save = time.monotonic()
            before = (self._steps, self.good.state) if self.hooks.callback else None
            metrics, evaluation = self._advance(), {}
            with suppress(AbandonedError):  # the callback still hears of these updates
                evaluation = self._evaluate_if_due()
            stopped = before is not None and self._call_back(before, metrics, evaluation)

        self._judge()
        return "finished"

    def _advance(self) -> Columns:
        countdown = Countdown.until_multiple(self.plan.every, self._steps)
        state, update_log = self.engine.advance(self.good.state, countdown)
        update_log, sound = health.until_divergence(update_log, state)
        if self.algorithm.env is not None:
            health.check_environment(update_log, self.good.tracker)

        tracker, episodes, metrics = self.good.tracker.enter(
            update_log, self.algorithm.batch_shape.whole_episodes, self.spec.environment.info
        )
        logged = metrics["update"] % self.hooks.log_every == 0
        self.logs.add_updates(episodes, {name: column[logged] for name, column in metrics.items()})
        if not sound:
            raise health.DivergedError(
                f"The weights became NaN or infinite by step {tracker.steps:,}. Try a lower lr."
            )
        if self.spec.budget.unit == "episodes":
            health.check_episodes_end(tracker)

        self.good = Snapshot(state, tracker, self.logs.sizes, metrics["entropy"][-1])
        self._lengths = _summary(np.append(self._lengths, episodes["length"]))
        recent = episodes["return"][-20:].mean() if len(episodes["return"]) else math.nan
        settings = self.folder.settings
        self.hooks.progress.advance(settings["label"], settings["seed"], self._fraction, recent)
        return metrics

    def _evaluate_if_due(self) -> dict[str, float]:
        """Evaluate after the update that passes a multiple of `every`, and after the last."""
        every, steps, last = self.plan.every, self._steps, self.logs.last_evaluated
        if not every or not (
            steps // every > last // every or (self._fraction == 1 and steps > last)
        ):
            return {}
        scoring, player = self._scoring(min(every, steps), self._lengths), self.evaluator.player
        if isinstance(player, HostPlayer):  # it may take long, and a kill must lose nothing
            self._save("unfinished")
        elif self.plan.episodes is None:
            scoring = scoring._replace(episodes=player.in_whole_rounds(scoring.episodes))
        row = self.evaluator.evaluate(self._agent, steps, scoring)
        if self.good is self._saved:  # a resumed run would keep the row, and so needs its policy
            self.evaluator.save_best()
        self.logs.add_evaluation(row)
        return row

    def _call_back(
        self, before: tuple[int, State], metrics: Columns, evaluation: dict[str, float]
    ) -> bool:
        """Show the callback a chunk's updates, and return whether it asked to stop."""
        run = {"recipe": self.folder.settings["label"], "seed": self.folder.settings["seed"]}
        policies = ChunkPolicies(self.engine, before, (self._steps, self.good.state))
        updates = list(each_update(run, metrics, evaluation, policies))
        stops = self.hooks.callback_stops(updates)
        self.logs.add_from_callback(logged_columns(updates))
        return stops

    def _judge(self) -> None:
        """Score the final policy on fresh episodes, and say if it has collapsed."""
        logged, began, fresh = self.folder.episodes(), time.perf_counter(), None
        if (scoring := self._scoring(self._steps, logged["length"])).episodes:
            play: Callable[..., Episodes] = self.engine.play
            if self.plan.held_out:
                self.engine.close_environments()
                play = self.evaluator.player.play
            played, self.best = self.evaluator.score(play, self._agent, self._steps, scoring)
            self.score = as_score(played, scoring.cap)
            self.notes += cap_notes(self.score)
            fresh = None if self.plan.held_out else played.returns  # another task's prove nothing
        self.hooks.scoring_seconds.append(time.perf_counter() - began)
        entropy, task = float(self.good.entropy), self.algorithm.task
        self.notes += health.collapse_notes(logged["return"], fresh, entropy, task)

    def _scoring(self, steps: int, lengths: Int64[np.ndarray, " episodes"]) -> Scoring:
        under_way = int(self.good.tracker.open_length.max())
        return self.plan.scoring(steps, lengths, under_way, self.algorithm.task.time_limit)

    def _save(self, status: Status) -> None:
        """In this order, a crash at any point leaves files that agree well enough to go on."""
        self.evaluator.save_best()
        if self.good is not self._saved:
            self.logs.sync()
            agent = jax.device_get(self._agent).tree
            save_policy(self.folder.policy_file, agent, self.algorithm.architecture)
            save_checkpoint(self.folder, self.good)
            self._saved = self.good
        counts = {"steps": self._steps, "episodes": int(self.good.tracker.episodes)}
        self.folder.write_status(
            RunStatus(status=status, **counts, notes=self.notes, score=self.score, best=self.best)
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

    @property
    def _agent(self) -> Flat[Agent]:
        # From the host, so that an agent on two devices does not compile all that it meets again.
        return self.engine.program.agent(jax.device_get(self.good.state))

    @property
    def _steps(self) -> int:
        return int(self.good.tracker.steps)

    @property
    def _fraction(self) -> float:
        return min(getattr(self.good.tracker, self.spec.budget.unit) / self.spec.budget.amount, 1)


def _summary(lengths: Any) -> Int64[np.ndarray, " some"]:
    """All that `EvaluationPlan.scoring` reads of the lengths: the longest, and the latest."""
    lengths = np.asarray(lengths, np.int64)
    if len(lengths) <= RECENT_EPISODES:
        return lengths
    return np.append(lengths.max(), lengths[-RECENT_EPISODES:])
