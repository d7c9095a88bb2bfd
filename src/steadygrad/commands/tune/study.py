"""The folder of a search: its trials' runs, the confirmation, and the winner's config."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

from steadygrad.commands.config import config_text
from steadygrad.commands.train.request import Request
from steadygrad.commands.train.result import save_comparison
from steadygrad.commands.tune import search_space
from steadygrad.commands.tune.result import Tuning, ranked, trial_table
from steadygrad.commands.tune.search import Objective, Search, Settings, Trial
from steadygrad.errors import InputError, RunError
from steadygrad.recipes.checks import in_effect
from steadygrad.recipes.settings import Recipe
from steadygrad.reports.curves import seed_results
from steadygrad.runs import destination
from steadygrad.runs.folder import HOME, find_runs, fingerprint, folder_name
from steadygrad.runs.migrations import identity_1
from steadygrad.storage.files import write_atomically
from steadygrad.training.devices.placement import Job
from steadygrad.training.experiment import Outcome, check_count, jobs_in
from steadygrad.training.health import DivergedError
from steadygrad.training.run_spec import RunSpec

TRIALS, FRESH = "trials", "fresh"
KEPT_ARGUMENTS = "env", "init", "env_args", "eval_env", "eval_env_args", "eval_every", "info"


class Study:
    def __init__(
        self, asked: Request, base: Recipe, ranges: Any, metric: str, arguments: dict[str, Any]
    ) -> None:
        self.asked, self.base, self.metric, self.arguments = asked, base, metric, arguments
        self.defaults = asked.specs[0]
        usable = in_effect(self.defaults.recipe, self.defaults.environment.task)
        if self.defaults.warm_start:
            usable.pop("init_std", None)
        self.space = search_space.space(base, usable, ranges)
        self.out = asked.out or self._default_folder()
        self.trained = 0  # runs, by this command
        self._specs: dict[int, RunSpec] = {}  # of the trials under way, by number
        self._to_clear = self.out if asked.overwrite else None
        stored = [] if asked.overwrite else find_runs(self.out)
        # Such a search is replayed as it began: under its defaults, and by the final return.
        self.in_format_1 = any(run.settings["format"] == 1 for run in stored)
        if metric == "score" and (self.in_format_1 or self.defaults.evaluation.episodes == 0):
            self.metric = "final"
        for run in stored:
            if run.path.parent.parent not in (self.out / TRIALS, self.out / FRESH):
                raise InputError(
                    f"{self.out} holds another run, {run.path}. Choose another --out, or "
                    "replace it with --overwrite."
                )

    def run(self, trials: int, parallel: int, fresh_seeds: int) -> Tuning:
        seeds, began = self.asked.seeds, time.perf_counter()
        check_count(trials * len(seeds) + 2 * fresh_seeds)
        searching = Search(self.space, seeds, self._train_trials, self._spec)
        tried = searching.run(trials, parallel)
        best = ranked(tried)[0]
        if best.state != "complete":
            ran = any(self.out.glob(f"{TRIALS}/*"))
            raise (RunError if ran else InputError)(f"Every trial failed. {best.problem}")

        finalists = {"tuned": best.settings, "defaults": {}}
        specs = {self._spec(chosen, label): _folder(chosen) for label, chosen in finalists.items()}
        was_complete = (self.out / FRESH / "table.csv").exists()
        outcome = self._train(jobs_in(specs, range(seeds.stop, seeds.stop + fresh_seeds)), FRESH)
        if was_complete and not self.trained and self.defaults.inputs is not None:
            raise destination.old_result(self.out)
        tuning = Tuning(
            self.base.replace(**best.settings),
            self.base,
            tried,
            self.space,
            self.metric,
            save_comparison(outcome, began),
            self.out / "best.toml",
            searching.study,
            failed=bool(outcome.errors),
        )
        write_atomically(self.out / "trials.csv", trial_table(tried, self.metric).csv().encode())
        write_atomically(tuning.config, self._config(tuning.recipe).encode())
        return tuning

    def _train(self, jobs: list[Job], folder: str) -> Outcome:
        clear, self._to_clear = self._to_clear, None
        outcome = self.asked.experiment.add(jobs, self.out / folder, clear)
        self.trained += len(jobs) - outcome.reused
        return outcome

    def _train_trials(self, trials: list[Trial], seed: int) -> list[Objective | None]:
        # Trials with the same settings share their runs.
        distinct = {_folder(trial.settings): trial for trial in reversed(trials)}
        self._specs = {
            t.number: self._specs.get(t.number) or self._spec(t.settings, f"trial {t.number}")
            for t in distinct.values()
        }
        specs = dict(zip(self._specs.values(), distinct, strict=True))
        outcome = self._train(jobs_in(specs, [seed]), TRIALS)
        if not any(isinstance(error, DivergedError) for error in outcome.errors.values()):
            outcome.raise_if_all_failed()  # such as a full disk, for which no setting is to blame
        folders = dict(zip(distinct, outcome.folders, strict=True))

        def objective(trial: Trial) -> Objective | None:
            folder = folders[_folder(trial.settings)]
            (result,) = seed_results([folder.history()])
            first = getattr(result, self.metric)
            if folder.path in outcome.errors or first is None:
                trial.problem = str(outcome.errors.get(folder.path, "No episode ended."))
                return None
            return first, (result.final if self.metric == "auc" else result.auc) or 0.0

        return [objective(trial) for trial in trials]

    def _spec(self, settings: Settings, label: str = "") -> RunSpec:
        recipe, defaults = self.base.replace(**settings, label=label), self.defaults
        environment, init = defaults.environment, self.arguments["init"]
        spec = RunSpec.from_recipe(environment, recipe, defaults.budget, init, defaults.evaluation)
        return spec.under_format_1() if self.in_format_1 else spec

    def _default_folder(self) -> Path:
        """A folder that the same command finds again, unless it was given Python objects."""
        name = self.asked.name(f"tune-{self.base.name}")
        if not self.asked.text_only:
            return destination.claim_destination(name)
        ranges = {key: str(values) for key, values in self.space.items()}

        def folder(settings: dict[str, Any], metric: str) -> Path:
            identity = fingerprint(settings), settings["code"], metric, len(self.asked.seeds)
            return HOME / f"{name}-{_digest([identity, ranges])}"

        seed, metric_1 = self.asked.seeds.start, "final" if self.metric == "score" else self.metric
        earlier = folder(identity_1(self.defaults.under_format_1().settings(seed)), metric_1)
        # It is named by what was asked, so that a change of defaults does not lose it.
        settings = self.defaults.settings(seed)
        asked = settings | {"recipe": settings["asked"], "task": None}
        if extras := [settings[key] for key in ("eval_env", "eval_every", "info") if settings[key]]:
            return folder(asked, json.dumps([self.metric, extras]))
        return earlier if earlier.exists() else folder(asked, self.metric)

    def _config(self, winner: Recipe) -> str:
        budget, given = self.defaults.budget, self.arguments
        kept = {key: given[key] for key in KEPT_ARGUMENTS if given[key]}
        if given["backend"] != "auto":
            kept["backend"] = given["backend"]
        return config_text(kept | {budget.unit: budget.amount}, winner)


def _folder(settings: Settings) -> str:
    listed = "-".join(f"{key}-{value}" for key, value in settings.items())
    return f"{folder_name(listed)}-{_digest(settings)}" if settings else "defaults"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
