"""One measurement from start to end: freeze, fit, draw batches, split."""

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from steadygrad.compiling import jit_for_one_core
from steadygrad.errors import InputError, RunError
from steadygrad.meter.branches import Branches, Fork, can_restore
from steadygrad.meter.exact_gradients import exact_gradient, obstacle
from steadygrad.meter.fitting import MINIBATCH_ROWS, PSI_ROWS, VALUE_ROWS, FittingSchedule, steps_in
from steadygrad.meter.frozen import FrozenPolicy
from steadygrad.meter.gradients import Probe, SharedCritic
from steadygrad.meter.result import Reading, Spent
from steadygrad.meter.sampling import Batches, Use
from steadygrad.meter.setup import MeterSetup
from steadygrad.meter.split import Split, SplitSums
from steadygrad.meter.statistics import GradientSums
from steadygrad.policies.flat import Flat
from steadygrad.randomness import Stream, generator, key_for, key_table
from steadygrad.recipes.settings import Recipe
from steadygrad.rollout import Rollout
from steadygrad.training.devices import machine
from steadygrad.training.devices.threads import thread_pool
from steadygrad.user_code.loading import cannot_compile

# By default the meter fits on this many steps and measures on as many again.
COMPILED_STEPS, HOST_STEPS = 1_000_000, 200_000
PADDED_STEPS = 8_000_000  # padding to the time limit costs time too
# Short episodes would otherwise make very many batches, and long ones too few for a test.
DEFAULT_BATCHES, DEFAULT_FIT_BATCHES = (32, 4096), 600
BATCHES_FOR_UNITS, STEPS_FOR_UNITS = 32, 10_000
BATCHES_PER_FORK, DEFAULT_STATES = 8, (32, 1024)
FEWEST_STEPS_FOR_THREADS = 16


@dataclass(frozen=True)
class Amounts:
    """How much data to draw. None leaves it to the size of a batch."""

    batches: int | None
    fit_steps: int | None
    split_states: int | None


class Target(NamedTuple):
    gradient: Float[np.ndarray, " weights"] | None
    obstacle: str | None  # why the reference stands in for an exact gradient, if it does


def measure(setup: MeterSetup, amounts: Amounts, seed: int, title: str) -> Reading:
    # By default a GPU multiplies in TF32, whose rounding the test would report as bias.
    with jax.default_matmul_precision("highest"):
        return _measure(setup, amounts, seed, title)


def _measure(setup: MeterSetup, amounts: Amounts, seed: int, title: str) -> Reading:
    restorable = can_restore(setup.environment) and not setup.remembers
    if amounts.split_states and not restorable:
        raise InputError(
            "The split must restore states, which only compiled tasks and MuJoCo's can do, and "
            "only for a policy with no memory. Leave out --split."
        )

    def freeze(stored: Any, keys: Any) -> FrozenPolicy:
        return FrozenPolicy.fresh(setup, stored, key_for(keys, Stream.WEIGHTS))

    frozen = jit_for_one_core(freeze)(
        setup.stored and Flat.from_tree(setup.stored.agent), key_table(seed)
    )
    steps = COMPILED_STEPS if setup.environment.compiled else HOST_STEPS
    with Batches(setup, frozen.policy, seed, 2 * steps) as batches:
        pool = thread_pool(machine.cores())
        batches.callback(pool.shutdown, wait=False, cancel_futures=True)
        meter = _Meter(setup, frozen, batches, pool, restorable and amounts.split_states != 0)

        size, episodes = steps_in(meter.example), setup.batch_shape.num_envs
        affordable = min(steps // size, PADDED_STEPS // meter.example.reward.size)
        count = amounts.batches or int(np.clip(affordable, *DEFAULT_BATCHES))
        states = np.clip(count // BATCHES_PER_FORK * episodes, *DEFAULT_STATES)
        forks = -(-max(2, int(amounts.split_states or states)) // episodes) * meter.splits
        fit_steps = min(steps, DEFAULT_FIT_BATCHES * size)

        fitted = meter.fit(fit_steps if amounts.fit_steps is None else amounts.fit_steps)
        tally, measured, truncated = meter.tally(count)
        splits = meter.split(forks)

    scores = tally.scores(generator(seed, Stream.EVALUATION))
    spent = Spent(count, measured, *fitted, forks * episodes if splits else 0)
    return Reading(
        title, setup, scores, splits, tally.target_size, meter.target.obstacle, spent, truncated
    )


class _Meter:
    def __init__(
        self,
        setup: MeterSetup,
        frozen: FrozenPolicy,
        batches: Batches,
        pool: ThreadPoolExecutor,
        splits: bool,
    ) -> None:
        self.setup, self.frozen, self.batches, self.pool = setup, frozen, batches, pool
        self.splits = splits
        target = pool.submit(_target, setup, frozen)
        self.example = batches.draw(Use.VALUE.value)
        self.target = target.result()

        minibatches = max(1, steps_in(self.example) // MINIBATCH_ROWS)
        self.shared_critic = SharedCritic(setup, minibatches)

        def probe(row: Recipe, rate: float, splits: bool) -> Probe:
            return Probe(row, setup.algorithm(row), rate, minibatches, batches.keys, splits)

        rates = zip(setup.rows, setup.psi_rates, strict=True)
        self.rows = [probe(row, rate, splits) for row, rate in rates]
        reference = probe(setup.reference, 0.0, splits=False)
        self.probes = self.rows + [reference] * (self.target.gradient is None)

    def fit(self, steps: int) -> tuple[int | None, int | None]:
        """Give half of the steps to V and then half to ψ. Returns what each took, if needed."""
        view = self.shared_critic.view(self.frozen, self.example, False)
        # The rows compile while V learns.
        started = self.pool.map(partial(_start, frozen=self.frozen, view=view), self.probes)
        value_steps = self._fit_value(steps // 2)
        list(started)

        learners = [probe for probe in self.rows if probe.learns]
        if not learners:
            return value_steps, None
        schedule = FittingSchedule(
            self.batches.stream(Use.PSI), steps // 2, PSI_ROWS, self.batches.seed
        )
        for number, (raw, share) in enumerate(schedule):
            self._each(learners, raw, partial(Probe.refit, share=share, number=number))
        return value_steps, schedule.steps

    def tally(self, count: int) -> tuple[GradientSums, int, bool]:
        """Also the number of steps, and whether a time limit cut off any episode."""
        tally, steps, truncated = None, 0, False
        for number, raw in enumerate(itertools.islice(self.batches.stream(Use.MEASURE), count)):
            gradients = np.array(self._each(self.probes, raw, partial(_gradient, number=number)))
            tally = tally or GradientSums(len(self.rows), gradients.shape[1], count)
            exact = self.target.gradient
            tally.add(gradients[: len(self.rows)], gradients[-1] if exact is None else exact)
            steps += steps_in(raw)
            truncated |= bool((np.asarray(raw.truncated) > np.asarray(raw.terminated)).any())
        assert tally is not None
        return tally, steps, truncated

    def split(self, count: int) -> list[Split] | None:
        tallies = [SplitSums() for _ in self.rows]
        forks = itertools.islice(Branches(self.batches).forks(self.example), count)
        for number, fork in enumerate(forks):
            if not _restored(fork):
                return None
            at_fork = partial(Probe.gradients, number=number, times=fork.times)
            branches = [self._each(self.rows, raw, at_fork) for raw in fork.batches]
            for tally, *four in zip(tallies, *branches, strict=True):
                tally.add(np.array([g.steps for g in four], float), fork.lengths)
        return [tally.split() for tally in tallies] if count else None

    def _fit_value(self, budget: int) -> int | None:
        stream = self.batches.stream(Use.VALUE)
        first: list[Rollout] = []
        while budget and len(first) < BATCHES_FOR_UNITS:
            first.append(next(stream))
            if (steps := sum(map(steps_in, first))) <= budget:
                self.frozen = self.shared_critic.observe(self.frozen, first[-1])
            if steps >= min(budget, STEPS_FOR_UNITS):
                break
        if not any(probe.estimator.uses_critic for probe in self.probes):
            return None
        schedule = FittingSchedule(
            itertools.chain(first, stream), budget, VALUE_ROWS, self.batches.seed
        )
        for number, (raw, share) in enumerate(schedule):
            critic = self.shared_critic.fit_critic(
                self.frozen, raw, share, self.batches.keys, number
            )
            self.frozen = self.frozen._replace(critic=critic)
        return schedule.steps

    def _each[Outcome](
        self,
        probes: Iterable[Probe],
        raw: Rollout,
        call: Callable[[Probe, FrozenPolicy, Rollout], Outcome],
    ) -> list[Outcome]:
        """Apply a function to each probe and its view of a batch, on all the cores."""
        resets = {probe.recipe.reset_at_reward for probe in probes}
        views = {reset: self.shared_critic.view(self.frozen, raw, reset) for reset in resets}
        # Handing over to a thread takes longer than a tiny batch does.
        each = self.pool.map if raw.reward.size >= FEWEST_STEPS_FOR_THREADS else map
        return list(each(lambda p: call(p, self.frozen, views[p.recipe.reset_at_reward]), probes))


def _target(setup: MeterSetup, frozen: FrozenPolicy) -> Target:
    env, shared = setup.environment.compiled, setup.shared
    if reason := obstacle(env, frozen.policy.tree):
        return Target(None, reason)
    assert env is not None
    gradient, holds = jit_for_one_core(
        lambda policy: exact_gradient(env, policy.tree, shared.gamma, shared.discount_gradient)
    )(frozen.policy)
    if not holds:
        return Target(None, "some observations are beyond the normaliser's linear range")
    return Target(np.asarray(gradient), None)


def _start(probe: Probe, frozen: FrozenPolicy, view: Rollout) -> None:
    try:
        probe.start(frozen, view)
    except Exception as error:
        if isinstance(error, InputError) or probe.recipe.estimator is None:
            raise
        raise cannot_compile(probe.recipe, error) from error


def _gradient(probe: Probe, frozen: FrozenPolicy, view: Rollout, number: int) -> np.ndarray:
    gradient = np.asarray(probe.gradients(frozen, view, number).batch)
    if not np.isfinite(gradient).all():
        raise RunError(f"The gradient of {probe.recipe} is not finite in batch {number + 1}.")
    return gradient


def _restored(fork: Fork) -> bool:
    at = fork.times, np.arange(len(fork.times))
    states = ([np.asarray(part)[at] for part in raw.observation] for raw in fork.batches)
    return all(np.allclose(parts[0], parts) for parts in zip(*states, strict=True))
