"""Policies that do not learn: random play, the user's own rule, or one that is already trained."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from steadygrad.commands.stored_env import check_fits
from steadygrad.envs.environment import Environment
from steadygrad.envs.host.simulator import Simulator, TimeStep
from steadygrad.envs.player import Act, Episodes, acting, episode_cap, play_on_host
from steadygrad.errors import InputError, RunError
from steadygrad.policies.policy import Policy
from steadygrad.runs.baselines import Baseline
from steadygrad.spaces.layout import Arrays
from steadygrad.training.devices import machine
from steadygrad.training.evaluation import as_score
from steadygrad.training.run_spec import RunSpec, expected_steps
from steadygrad.user_code.loading import load_object, summarize


@dataclass(frozen=True)
class FixedPolicy:
    label: str
    source: Policy | Callable[..., Any] | None  # None is random play

    @classmethod
    def parse(cls, given: Any) -> Self:
        """From `random`, `file.py:function`, a function or a Policy."""
        if isinstance(given, Policy):
            return cls(str(given.run or "policy"), given)
        if isinstance(given, str) and given.strip().lower() == "random":
            return cls("random", None)
        rule = load_object(given.strip()) if isinstance(given, str) else given
        name = getattr(rule, "__name__", type(rule).__name__).strip("<>")
        label = given.strip() if isinstance(given, str) else name
        if isinstance(rule, type) or not callable(rule):
            raise InputError(f"{label} must be a function from an observation to an action.")
        return cls(label, rule)

    def play(
        self, environment: Environment, episodes: int, seed: int, cap: int, greedy: bool = False
    ) -> Episodes:
        # A rule may remember the steps before, so it plays one episode at a time.
        envs = environment.envs_for(1 if callable(self.source) else episodes)
        with environment.simulator(
            envs, episodes * min(cap, 1000) // 2, machine.cores()
        ) as simulator:
            return play_on_host(self._acting(simulator, greedy), simulator, episodes, seed, cap)

    def scores(self, spec: RunSpec, seeds: range) -> list[Baseline]:
        """On the task and the seeds that a recipe's runs are scored on."""
        plan, environment = spec.evaluation, spec.evaluation.held_out or spec.environment
        if isinstance(self.source, Policy):
            check_fits(self.source, environment)
        limit, lengths = environment.task.time_limit, np.zeros(0, int)
        try:
            if plan.episodes is None:
                lengths = self.play(environment, 1, seeds[0], episode_cap(limit, 0)).lengths
            episodes, cap = plan.scoring(expected_steps(spec.budget), lengths, 0, limit)
            played = [self.play(environment, episodes, seed, cap) for seed in seeds]
        except RunError as error:
            raise InputError(f"{self.label} could not be played. {error}") from error
        return [
            Baseline(self.label, seed, as_score(each, cap))
            for seed, each in zip(seeds, played, strict=True)
        ]

    def _acting(self, simulator: Simulator, greedy: bool) -> Act:
        if self.source is None:
            return simulator.random_actions
        if isinstance(self.source, Policy):
            return acting(self.source, simulator, greedy)
        takes_mask = False
        with suppress(ValueError):  # a built-in function may have no signature
            takes_mask = "mask" in inspect.signature(self.source).parameters
        return partial(self._follow_rule, self.source, takes_mask, simulator)

    def _follow_rule(
        self, rule: Any, takes_mask: bool, simulator: Simulator, now: TimeStep, _: Any
    ) -> Arrays:
        layout, actions = simulator.observations, []
        for row in range(simulator.num_envs):
            pairs = zip(layout.parts, now.observation, strict=True)
            observation = layout.nest([np.array(rows[row], part.dtype)[()] for part, rows in pairs])
            mask = None if now.mask is None else now.mask[row]
            try:
                if not now.valid.any() and hasattr(rule, "reset"):
                    rule.reset()
                action = rule(observation, mask=mask) if takes_mask else rule(observation)
            except Exception as error:
                raise InputError(f"{self.label} failed: {summarize(error)}") from error
            try:
                actions.append(simulator.actions.read_action(action, mask))
            except InputError as error:
                raise InputError(
                    f"{self.label} gave a bad action, {action!r:.60}: {error}"
                ) from None
        return tuple(map(np.stack, zip(*actions, strict=True)))
