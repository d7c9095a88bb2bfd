"""A search over a recipe's settings, with Optuna.

There is no database. The search is seeded and each run is kept under the name of its settings, so
an interrupted search is replayed from the runs that it has finished.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import optuna

from steadygrad.commands.tune.search_space import Space
from steadygrad.errors import InputError

Settings = dict[str, str]
Objective = tuple[float, float]  # the metric, and then what breaks its ties

RANDOM_TRIALS = 8
UNPRUNED_TRIALS = 4


@dataclass
class Trial:
    number: int
    settings: Settings
    state: Literal["complete", "pruned", "failed"] = "complete"
    scores: list[Objective] = field(default_factory=list)
    problem: str | None = None

    @property
    def score(self) -> tuple[float, ...]:
        return tuple(map(fmean, zip(*self.scores, strict=True)))


class Search:
    """Proposes trials, and prunes the poor ones between seeds.

    `train` trains some trials on one seed, and gives None for each that fails. `check` raises
    InputError for settings that clash.
    """

    def __init__(
        self,
        space: Space,
        seeds: Sequence[int],
        train: Callable[[list[Trial], int], list[Objective | None]],
        check: Callable[[Settings], Any],
    ) -> None:
        self.space, self.seeds, self.train, self.check = space, seeds, train, check
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, seed=seeds[0] % 2**32
            ),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS),
        )
        optuna.logging.set_verbosity(verbosity)

    def run(self, trials: int, at_once: int) -> list[Trial]:
        """Run the trials in rounds, so that the order in which runs finish changes nothing."""
        sizes = [min(at_once, trials - first) for first in range(0, trials, at_once)]
        return [trial for size in sizes for trial in self._round(size)]

    def _round(self, size: int) -> list[Trial]:
        pairs = [self._ask() for _ in range(size)]
        for stage, seed in enumerate(self.seeds):
            live = [(proposal, trial) for proposal, trial in pairs if trial.state == "complete"]
            scores = self.train([trial for _, trial in live], seed) if live else []
            for (proposal, trial), score in zip(live, scores, strict=True):
                if score is None:
                    trial.state = "failed"
                    continue
                trial.scores.append(score)
                proposal.report(trial.score[0], stage)
                if seed != self.seeds[-1] and proposal.should_prune():
                    trial.state = "pruned"
        for proposal, trial in pairs:
            if trial.state == "complete":
                self.study.tell(proposal, trial.score[0])
            else:  # the sampler learns to avoid pruned trials, and would ignore failed ones
                self.study.tell(proposal, state=optuna.trial.TrialState.PRUNED)
        return [trial for _, trial in pairs]

    def _ask(self) -> tuple[optuna.Trial, Trial]:
        proposal = self.study.ask()
        settings = {key: values.suggest(proposal, key) for key, values in self.space.items()}
        trial = Trial(proposal.number + 1, settings)
        try:
            self.check(settings)
        except InputError as error:
            trial.state, trial.problem = "failed", str(error)
        return proposal, trial
