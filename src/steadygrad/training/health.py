"""Noticing that a run has gone wrong."""

import math

import jax
import numpy as np
from jaxtyping import Float

from steadygrad.errors import RunError
from steadygrad.estimators.replay import Replay
from steadygrad.randomness import is_key
from steadygrad.spaces.task import Task
from steadygrad.state import State
from steadygrad.training.episode_tracker import EpisodeTracker
from steadygrad.training.update_log import Event, UpdateLog

# Under a budget in episodes, an environment that never ends would train for ever.
LONGEST_WAIT_FOR_AN_EPISODE = 200_000
CERTAIN_CHOICE_ENTROPY, CERTAIN_STD = 0.02, 0.01
WINDOWS, SMALLEST_WINDOW = 20, 10


class DivergedError(RunError):
    """The weights are no longer numbers."""


def check_environment(update_log: UpdateLog, tracker: EpisodeTracker) -> None:
    """Raise the first fault of a compiled environment. A host one raises its own as it steps."""
    faults = {
        "the observation holds NaN or infinity": update_log.events & int(Event.BAD_OBSERVATION),
        "the action mask leaves no legal action": update_log.events & int(Event.NO_LEGAL_ACTION),
        "the reward is NaN or infinite": ~np.isfinite(update_log.reward),
    }
    found = [
        (np.flatnonzero(where)[0], problem) for problem, where in faults.items() if where.any()
    ]
    if found:
        place, problem = min(found, key=lambda fault: fault[0])
        step = (
            tracker.steps
            + np.count_nonzero(update_log.events.ravel()[:place] & int(Event.VALID))
            + 1
        )
        env_index = place % update_log.events.shape[-1]
        raise RunError(
            f"The environment failed at step {step:,}, in environment {env_index}: {problem}."
        )


def check_episodes_end(tracker: EpisodeTracker) -> None:
    if tracker.open_length.min() > LONGEST_WAIT_FOR_AN_EPISODE:
        raise RunError(
            f"No episode has ended in {LONGEST_WAIT_FOR_AN_EPISODE:,} steps of any environment, "
            "so a budget in episodes may never be spent. Use --steps, or set a time limit."
        )


def until_divergence(update_log: UpdateLog, state: State) -> tuple[UpdateLog, bool]:
    """The update log up to the update that broke the policy, and whether all is still sound."""
    metrics = update_log.metrics
    broken = np.flatnonzero(~np.isfinite(metrics["entropy"] + metrics["kl"]))
    if broken.size:
        return jax.tree.map(lambda rows: rows[: broken[0] + 1], update_log), False
    # A replay buffer is large, and holds only what has been checked.
    parts = state.actor.weights, state.critic, state.estimator
    learned = jax.tree.leaves(parts, is_leaf=lambda part: isinstance(part, Replay))
    learned = [part for part in learned if not (isinstance(part, Replay) or is_key(part))]
    return update_log, not any(np.isnan(array).any() for array in learned)


def collapse_notes(
    returns: Float[np.ndarray, " episodes"],
    fresh_returns: Float[np.ndarray, " fresh"] | None,
    entropy: float,
    task: Task,
) -> list[str]:
    """A warning if the final policy is far below training's best, or froze without learning.

    It is judged by its fresh episodes or, without any, by the last of training.
    """
    if len(returns) < 3 * SMALLEST_WINDOW:
        return []
    windows = np.array_split(returns, min(WINDOWS, len(returns) // SMALLEST_WINDOW))
    first, last = (
        returns[: 2 * SMALLEST_WINDOW],
        windows[-1] if fresh_returns is None else fresh_returns,
    )
    best = max([first, *windows], key=np.mean)

    def clearly_above(high: np.ndarray, low: np.ndarray, errors: float) -> bool:
        # A few fresh episodes say little about their own variance.
        low_variance = max(low.var(), high.var()) if len(low) < SMALLEST_WINDOW else low.var()
        noise = math.sqrt(high.var() / len(high) + low_variance / len(low))
        return high.mean() - low.mean() > errors * noise

    advice = "Try a lower lr, a target_kl or more entropy."
    floor = min(window.mean() for window in [first, *windows, last])
    if clearly_above(best, last, 5) and last.mean() < (floor + best.mean()) / 2:
        fall = f"its return fell from {best.mean():.4g} to {last.mean():.4g}"
        return [f"The policy collapsed: {fall}, and its entropy is {entropy:.2g}. {advice}"]
    gaussian = task.dimensions * math.log(CERTAIN_STD * math.sqrt(2 * math.pi * math.e))
    certain = entropy < gaussian + CERTAIN_CHOICE_ENTROPY * len(task.choices)
    if certain and not clearly_above(last, first, 1):
        frozen = f"its entropy is {entropy:.2g}, so it no longer explores"
        return [f"The policy collapsed: {frozen}, and it is no better than at the start. {advice}"]
    return []
