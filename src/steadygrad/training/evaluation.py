"""Playing a run's policy on fresh episodes: now and then in training, and for its score."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from steadygrad.envs.environment import Environment
from steadygrad.envs.info import info_means
from steadygrad.envs.player import CompiledPlayer, Episodes, HostPlayer, Purpose, episode_cap
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.flat import Flat
from steadygrad.policies.policy_file import load_policy, save_policy
from steadygrad.runs.folder import RunFolder
from steadygrad.runs.history import Best, Score
from steadygrad.storage.files import read_arrays

MOST_EPISODES = 100
# Half of the tenth that each may cost, since the last episodes of a round play nearly alone.
SHARE_OF_STEPS = 1 / 20
RECENT_EPISODES = 20


class Scoring(NamedTuple):
    episodes: int
    cap: int


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    episodes: int | None = None  # None leaves it to the budget
    every: int | None = None  # steps between evaluations in training
    held_out: Environment | None = None  # the task to play, if it is not that of training
    held_out_length: int | None = None  # of an episode of random play, if it ended

    def scoring(
        self, steps: int, lengths: Int[np.ndarray, " episodes"], under_way: int, limit: int | None
    ) -> Scoring:
        """What to play after so many steps, given training's episodes and time limit."""
        if self.held_out:
            limit = self.held_out.task.time_limit
        cap = episode_cap(limit, int(lengths.max(initial=0)))
        if self.episodes is not None:
            return Scoring(self.episodes, cap)
        # The policy's episodes are likely to be as long as the longest of late.
        expected = max(lengths[-RECENT_EPISODES:].max(), under_way) if len(lengths) else cap
        if self.held_out:
            expected = max(expected, self.held_out_length or cap)
        return Scoring(
            int(np.clip(SHARE_OF_STEPS * steps / min(expected, cap), 1, MOST_EPISODES)), cap
        )


class Candidate(NamedTuple):
    step: int
    mean: float
    agent: Flat[Agent]


class Evaluator:
    """Evaluates one seed, and keeps its best policy. Nothing here changes what it learns."""

    def __init__(
        self,
        folder: RunFolder,
        architecture: Architecture,
        player: CompiledPlayer | HostPlayer,
        stopping: threading.Event,
    ) -> None:
        self.folder, self.architecture, self.player = folder, architecture, player
        self._seed, self._stopping = folder.settings["seed"], stopping
        self._best = self._saved = self._stored_best()

    def evaluate(self, agent: Flat[Agent], step: int, scoring: Scoring) -> dict[str, float]:
        """Return a row of evaluations.csv. All begin with the same episodes, to be fair."""
        episodes, cap = scoring
        played = self.player.play(
            agent, episodes, self._seed, cap, self._stopping, Purpose.SELECTION
        )
        mean = float(played.returns.mean())
        if self._best is None or mean >= self._best.mean:
            self._best = Candidate(step, mean, agent)
        row = {"step": step, "return": mean, "length": float(played.lengths.mean())}
        return row | {"episodes": episodes} | info_means(played.info)

    def score(
        self, play: Callable[..., Episodes], agent: Flat[Agent], step: int, scoring: Scoring
    ) -> tuple[Episodes, Best | None]:
        """The final policy's fresh episodes, and the best policy's score on the same ones."""
        arguments = scoring.episodes, self._seed, scoring.cap, self._stopping
        final = play(agent, *arguments)
        if self._best is None:
            return final, None
        best = final if self._best.step == step else play(self._best.agent, *arguments)
        return final, Best(self._best.step, as_score(best, scoring.cap))

    def save_best(self) -> None:
        if self._best and self._best is not self._saved:
            step, mean, agent = self._best
            agent, file = jax.device_get(agent).tree, self.folder.best_policy_file
            save_policy(file, agent, self.architecture, evaluation=(step, mean))
            self._saved = self._best

    def _stored_best(self) -> Candidate | None:
        if not (file := self.folder.best_policy_file).exists():
            return None
        step, mean = read_arrays(file)[1]["evaluation"]
        agent, _ = load_policy(file, self.architecture.own_code)
        return Candidate(step, mean, Flat.from_tree(agent))


def as_score(played: Episodes, cap: int) -> Score:
    mean, info = float(played.returns.mean()), info_means(played.info)
    return Score(mean, len(played.returns), played.capped, cap, info)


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
