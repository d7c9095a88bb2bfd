"""What a trial shows that would not stop training, but is probably a mistake."""

from collections.abc import Iterator

import numpy as np

from steadygrad.commands.check.random_play import Trial
from steadygrad.spaces.parts import Part

FEWEST_EPISODES = 3  # for a pattern
SHORTEST_TIME_LIMIT = 5
SMALLEST_PICTURE = 1000


def likely_mistakes(trial: Trial) -> Iterator[str]:
    for look in (_observations, _seeding, _rewards, _endings):
        yield from look(trial)


def _observations(trial: Trial) -> Iterator[str]:
    for part, seen in trial.extremes.items():
        low, high = part.bounds
        for values in seen:
            outside = ~np.isclose(values, np.clip(values, low, high), rtol=1e-6, atol=0)
            if outside.any():
                index = tuple(np.argwhere(outside)[0].tolist())
                yield (
                    f"{_name(part)} was {values[index]:g}{f' at index {[*index]}' * bool(index)}, "
                    f"outside its declared bounds of {low[index]:g} to {high[index]:g}. "
                    "Training does not clip it."
                )
                break
        if others := sorted({dtype for p, dtype in trial.dtypes if p == part} - {part.dtype}):
            yield f"{_name(part)} has dtype {others[0]}, but its space declares {part.dtype}."
        if part.kind == "box" and len(part.shape) >= 3 and part.size >= SMALLEST_PICTURE:
            yield (
                f"{_name(part)} is read as {part.size:,} separate numbers. If it is an image, "
                "declare it as uint8 from 0 to 255, or use network=cnn."
            )
    constant = all(np.array_equal(low, high) for low, high in trial.extremes.values())
    if constant and max(episode.length for episode in trial.episodes) > 1:
        yield "The observation never changed, so the policy cannot tell one state from another."


def _seeding(trial: Trial) -> Iterator[str]:
    if trial.diverges_at is not None:
        symptom = (
            f"The same seed and actions gave another outcome at step {trial.diverges_at}"
            if trial.diverges_at
            else "reset ignores its seed"
        )
        yield (
            f"{symptom}, so runs cannot be repeated. Call super().reset(seed=seed), reset all "
            "state there, and draw random numbers from self.np_random."
        )


def _rewards(trial: Trial) -> Iterator[str]:
    # A constant reward still teaches something if the actions decide when the episode ends.
    returns = {episode.total for episode in trial.episodes if episode.ended}
    nothing_varies = len(returns) <= 1 and len(trial.episodes) >= FEWEST_EPISODES
    if len(trial.rewards) == 1 and (nothing_varies or trial.rewards == {0}):
        yield (
            f"The reward was {min(trial.rewards):g} at every step. Nothing can be learned until "
            "random play finds a difference."
        )


def _endings(trial: Trial) -> Iterator[str]:
    episodes = trial.episodes
    longest = max(episode.length for episode in episodes)
    ended = any(episode.ended for episode in episodes)
    if not ended and trial.environment.task.time_limit is None:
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
