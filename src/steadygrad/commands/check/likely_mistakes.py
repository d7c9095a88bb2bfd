"""Warnings from random play: what would not stop training, but is probably a mistake."""

from collections.abc import Iterator

import numpy as np

from steadygrad.commands.check.random_play import RandomPlay
from steadygrad.spaces.parts import Part

FEWEST_EPISODES = 3  # fewer cannot show a pattern
SHORTEST_TIME_LIMIT = 5
SMALLEST_IMAGE = 1000


def likely_mistakes(play: RandomPlay) -> Iterator[str]:
    for find in (_observations, _seeding, _rewards, _endings):
        yield from find(play)


def _observations(play: RandomPlay) -> Iterator[str]:
    for part, seen in play.extremes.items():
        low, high = part.bounds
        for values in seen:
            outside = ~np.isclose(values, np.clip(values, low, high), rtol=1e-6, atol=0)
            if outside.any():
                index = tuple(np.argwhere(outside)[0].tolist())
                where = f" at index {[*index]}" if index else ""
                yield (
                    f"{_name(part)} was {values[index]:g}{where}, "
                    f"outside its declared bounds of {low[index]:g} to {high[index]:g}. "
                    "Training does not clip it."
                )
                break
        if others := sorted({dtype for p, dtype in play.dtypes if p == part} - {part.dtype}):
            yield f"{_name(part)} has dtype {others[0]}, but its space declares {part.dtype}."
        if part.kind == "box" and len(part.shape) >= 3 and part.size >= SMALLEST_IMAGE:
            yield (
                f"{_name(part)} is read as {part.size:,} separate numbers. If it is an image, "
                "declare it as uint8 from 0 to 255, or use network=cnn."
            )
    constant = all(np.array_equal(low, high) for low, high in play.extremes.values())
    if constant and max(episode.length for episode in play.episodes) > 1:
        yield "The observation never changed, so the policy cannot tell one state from another."


def _seeding(play: RandomPlay) -> Iterator[str]:
    if play.diverges_at is not None:
        symptom = (
            f"The same seed and actions gave another outcome at step {play.diverges_at}"
            if play.diverges_at
            else "reset ignores its seed"
        )
        yield (
            f"{symptom}, so runs cannot be repeated. Call super().reset(seed=seed), reset all "
            "state there, and draw random numbers from self.np_random."
        )


def _rewards(play: RandomPlay) -> Iterator[str]:
    # A constant reward still teaches something if the actions decide when the episode ends.
    returns = {episode.total for episode in play.episodes if episode.ended}
    nothing_varies = len(returns) <= 1 and len(play.episodes) >= FEWEST_EPISODES
    if len(play.rewards) == 1 and (nothing_varies or play.rewards == {0}):
        yield (
            f"The reward was {min(play.rewards):g} at every step. Nothing can be learned until "
            "random play finds a difference."
        )


def _endings(play: RandomPlay) -> Iterator[str]:
    episodes = play.episodes
    longest = max(episode.length for episode in episodes)
    ended = any(episode.ended for episode in episodes)
    if not ended and play.environment.task.time_limit is None:
        yield (
            f"It declares no time limit, and no episode ended in {longest:,} steps. If none ever "
            "does, training has no returns to report: wrap it in gymnasium.wrappers.TimeLimit."
        )
    at_longest = sum(episode.terminated and episode.length == longest for episode in episodes)
    if longest >= SHORTEST_TIME_LIMIT and at_longest >= max(FEWEST_EPISODES, len(episodes) / 2):
        yield (
            f"{at_longest} of {len(episodes)} episodes terminated at exactly step {longest:,}. If "
            "that is a time limit, and the observation does not show the time, report it as "
            "truncated, or the values near it are biased."
        )


def _name(part: Part) -> str:
    return f"The observation's {part.name}" if part.path else "The observation"
