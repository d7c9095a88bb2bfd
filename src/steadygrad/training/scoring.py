"""How many fresh episodes a run ends with, and for how long each may go on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from steadygrad.envs.player import episode_cap
from steadygrad.runs.history import Score

MOST_EPISODES = 100
# Half of the tenth that scoring may cost, since the last episodes of a round play nearly alone.
SHARE_OF_STEPS = 1 / 20
RECENT_EPISODES = 20


class Scoring(NamedTuple):
    episodes: int
    cap: int


def plan_scoring(
    asked: int | None,
    steps: int,
    lengths: Int[np.ndarray, " episodes"],
    longest_under_way: int,
    time_limit: int | None,
) -> Scoring:
    """From a run's steps and the lengths of its episodes."""
    cap = episode_cap(time_limit, int(lengths.max(initial=0)))
    if asked is not None:
        return Scoring(asked, cap)
    # The final policy's episodes are likely to be as long as the longest of late.
    expected = max(lengths[-RECENT_EPISODES:].max(), longest_under_way) if len(lengths) else cap
    return Scoring(int(np.clip(SHARE_OF_STEPS * steps / min(expected, cap), 1, MOST_EPISODES)), cap)


def needs_score(score: Score | None, asked: int | None) -> bool:
    """Whether a finished run must play again to give what is asked."""
    return asked != 0 and (score is None or asked not in (None, score.episodes))


def cap_notes(score: Score) -> list[str]:
    if not score.capped:
        return []
    return [
        f"Its score is over {score.max_steps:,} steps: {score.capped} of {score.episodes} fresh "
        "episodes had not ended by then."
    ]
