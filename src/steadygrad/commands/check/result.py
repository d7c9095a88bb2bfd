"""Whether an environment will train, and how it is read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from steadygrad.commands.check.likely_mistakes import likely_mistakes
from steadygrad.commands.check.random_play import RandomPlay
from steadygrad.commands.check.speed import Speed, measure_speed
from steadygrad.envs.environment import Environment
from steadygrad.envs.player import Episode
from steadygrad.envs.sharing import Sharing
from steadygrad.errors import InputError, RunError, redacted
from steadygrad.recipes.checks import check_for_training
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.settings import Recipe
from steadygrad.reports.tables import Result, Table
from steadygrad.spaces.task import Task
from steadygrad.user_code.loading import summarize

_TREATMENTS = {
    "observation": {"box": "standardised", "choice": "one-hot", "image": "through a CNN"},
    "action": {"box": "Gaussian", "choice": "categorical", "image": "Gaussian"},
}
_MASKS = {"info": 'from info["action_mask"]', "method": "from action_masks()", None: "none"}
_SHARING = {
    Sharing.GENERATORS: "It draws from a global random generator, so each instance gets its own.",
    Sharing.STATE: "Its instances share state, so each runs in a process of its own.",
    Sharing.UNKNOWN: "It does not repeat itself, which could hide shared state, so each instance "
    "runs in a process of its own.",
    Sharing.ONE_INSTANCE: "It allows one instance, so it trains with envs=1, a seed at a time.",
}


class Reading(NamedTuple):
    space: str
    name: str
    read_as: str


@dataclass(repr=False, eq=False)
class Check(Result):
    env: str
    faults: list[str] = field(default_factory=list)  # these would stop training
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    task: Task | None = None
    backend: str | None = None
    masks: str = "none"
    episodes: list[Episode] = field(default_factory=list)
    speed: Speed | None = None

    def fault(self, error: Exception) -> None:
        """Record the error, with any traceback cut down to the line in the user's code."""
        first, *traceback = str(error).splitlines()
        if traceback:
            first += f" {summarize(error.__cause__) if error.__cause__ else traceback[-1]}"
        self.faults.append(redacted(first))
        self.failed = True

    def readings(self) -> list[Reading]:
        task = self.task
        layouts = {"observation": task.observations, "action": task.actions} if task else {}
        return [
            Reading(
                space,
                f"{space} {part.name}" if part.path else space,
                f"{part.describe()}; {_TREATMENTS[space][part.kind]}",
            )
            for space, layout in layouts.items()
            for part in layout.parts
        ]

    def table(self) -> Table:
        rows = [(reading.name, reading.read_as) for reading in self.readings()]
        if self.task:
            limit = f"{self.task.time_limit:,} steps" if self.task.time_limit else "none declared"
            rows += [("action masks", self.masks), ("time limit", limit)]
        if self.episodes:
            total, length, terminated, truncated = np.array([e[:4] for e in self.episodes]).T
            played = (
                f"{len(total)} episodes, {terminated.sum():.0f} terminated and "
                f"{truncated.sum():.0f} truncated; mean return {total.mean():.4g}, "
                f"mean length {length.mean():,.1f}"
            )
            rows.append(("random play", played))
        if self.speed:
            description, num_envs, rate = self.speed
            rows.append(("back end", description))
            rows.append(
                ("speed", f"{rate:,.0f} steps a second on {num_envs} environments, not learning")
            )
        kinds = {"fault": self.faults, "warning": self.warnings, "note": self.notes}
        rows += [(kind, text) for kind, texts in kinds.items() for text in texts]
        verdict = "It will not train." if self.failed else "No faults: it will train."
        return Table(("what", "found"), rows, self.env, [verdict], prose=True)

    def to_json(self) -> dict[str, Any]:
        return {
            "env": self.env,
            "ok": not self.failed,
            "faults": self.faults,
            "warnings": self.warnings,
            "notes": self.notes,
            "spaces": [reading._asdict() for reading in self.readings()],
            "masked": self.task and self.task.masked,
            "time_limit": self.task and self.task.time_limit,
            "returns": [episode.total for episode in self.episodes],
            "lengths": [episode.length for episode in self.episodes],
            "backend": self.backend,
            "speed": self.speed and self.speed._asdict(),
        }


def examine(
    environment: Environment, episodes: int, seed: int, cap: int, seconds: float, steps: int
) -> Check:
    """Play the environment at random, time it, and return what was found."""
    play = RandomPlay(environment)
    check = Check(environment.source.name, task=environment.task, backend=environment.backend)
    check.episodes = play.episodes
    try:
        check_for_training(resolve(Recipe("ppo"), environment.task), environment.task)
        play.play(episodes, seed, cap, seconds)
        # Users cannot change a stock environment, and all of them train as they are.
        (check.notes if environment.source.id else check.warnings).extend(likely_mistakes(play))
        check.speed = measure_speed(environment, steps)
    except (InputError, RunError) as error:
        check.fault(error)

    own_method = environment.compiled and environment.task.masked
    check.masks = "from action_mask(state)" if own_method else _MASKS[play.mask_source]
    if environment.task.mask_parts:
        check.masks = 'from observation["action_mask"]'
    if note := _SHARING.get(environment.sharing):
        check.notes.append(note)
    if capped := sum(episode.length == cap and not episode.ended for episode in play.episodes):
        check.notes.append(f"{capped} episodes were stopped at {cap:,} steps (--max-steps).")
    if play.out_of_time:
        check.notes.append(f"Play was stopped after {seconds:g} seconds (--seconds).")
    return check
