"""The meter's compiled functions. Each row is an Algorithm, held at a frozen policy."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from steadygrad import preprocessing
from steadygrad.algorithm import Algorithm
from steadygrad.batches import Samples
from steadygrad.compiling import jit_for_one_core
from steadygrad.estimators.base import Terms, checked_terms
from steadygrad.meter.frozen import FrozenPolicy
from steadygrad.meter.setup import MeterSetup
from steadygrad.optim import MinibatchSGD, TrainState, Vector
from steadygrad.randomness import Stream, key_for, split
from steadygrad.recipes.conditions import learns_psi
from steadygrad.recipes.settings import Recipe
from steadygrad.rollout import Rollout
from steadygrad.schedules import Scalar

Keys = UInt32[Array, "streams 2"]

MAX_GRAD_NORM = 1.0
NO_STEP = -1
PATHWISE_STEPS = 8  # times those of ψ, so that Q takes as many for each new row as in training


class Gradients(NamedTuple):
    """In raw reward units."""

    batch: Vector  # per episode
    steps: Float[Array, "envs weights"] | None  # of one chosen step in each episode


class SharedCritic:
    """Fits the V that all rows share, and applies it."""

    def __init__(self, setup: MeterSetup, minibatches: int) -> None:
        self.setup, self.minibatches = setup, minibatches
        self.observe = jit_for_one_core(partial(FrozenPolicy.update, setup=setup))
        self.view, self.fit_critic = (
            jit_for_one_core(self._view),
            jit_for_one_core(self._fit_critic),
        )

    def _view(self, frozen: FrozenPolicy, raw: Rollout, reset_at_reward: bool) -> Rollout:
        rollout = frozen.scaled(raw, self.setup.shared.gamma, reset_at_reward)
        return preprocessing.with_values(rollout, frozen.agent)

    def _fit_critic(
        self, frozen: FrozenPolicy, raw: Rollout, share: Scalar, keys: Keys, number: int
    ) -> TrainState:
        rollout = self._view(frozen, raw, False)
        sgd = MinibatchSGD(
            share * self.setup.value_rate, 1, self.minibatches, "adam", MAX_GRAD_NORM
        )
        reference = self.setup.algorithm(self.setup.reference).replace(critic_sgd=sgd)
        returns = reference.estimator.weigh(None, rollout).value_target
        key = key_for(keys, Stream.MINIBATCHES, number)
        return reference.fit_critic(frozen.critic, rollout, returns, key)


class Probe:
    """One row: its estimator, and the state that the estimator has learned."""

    def __init__(
        self,
        recipe: Recipe,
        algorithm: Algorithm,
        rate: float,
        minibatches: int,
        keys: Keys,
        splits: bool,
    ) -> None:
        self.recipe, self.minibatches, self.keys, self.splits = recipe, minibatches, keys, splits
        self.algorithm, self.estimator, self.rate = algorithm, algorithm.estimator, rate
        self.minibatches *= PATHWISE_STEPS if self.estimator.off_policy else 1
        self.state: Any = None
        self._refit, self._gradients = (
            jit_for_one_core(self._refitted),
            jit_for_one_core(self._differentiate),
        )

    @property
    def learns(self) -> bool:
        return bool(jax.tree.leaves(self.state))

    def start(self, frozen: FrozenPolicy, view: Rollout) -> None:
        """Make the first state, and compile the rest by trying it."""

        def init(example: Rollout, keys: Keys) -> Any:
            return self.estimator.init(example, split(key_for(keys, Stream.WEIGHTS))[1])

        self.state = jit_for_one_core(init)(view, self.keys)
        self.gradients(frozen, view, 0)
        if self.learns:
            self._refit(self.state, frozen, view, 0.0, self.keys, 0)

    def refit(self, frozen: FrozenPolicy, view: Rollout, share: float, number: int) -> None:
        state = self._refit(self.state, frozen, view, share * self.rate, self.keys, number)
        self.state = jax.block_until_ready(state)

    def gradients(
        self,
        frozen: FrozenPolicy,
        view: Rollout,
        number: int,
        times: Int[Any, " envs"] | None = None,
    ) -> Gradients:
        times = np.full(view.reward.shape[1], NO_STEP, np.int32) if times is None else times
        return self._gradients(self.state, frozen, view, self.keys, number, times)

    def _weighed(self, state: Any, view: Rollout) -> tuple[Rollout, Terms]:
        if not self.estimator.uses_critic:
            zeros = jnp.zeros_like(view.reward)
            view = replace(view, value=zeros, next_value=zeros)
        return view, checked_terms(self.estimator, state, view)

    def _refitted(
        self, state: Any, frozen: FrozenPolicy, view: Rollout, lr: Scalar, keys: Keys, number: int
    ) -> Any:
        algorithm, key = self.algorithm, key_for(keys, Stream.MINIBATCHES, number)
        if learns_psi(self.recipe):
            passes = {"psi_epochs": 1, "psi_minibatches": self.minibatches}
            algorithm = algorithm.replace(psi_lr=lr, max_grad_norm=MAX_GRAD_NORM, **passes)
        return algorithm.estimator.refit(state, *self._weighed(state, view), frozen.actor, key)

    def _differentiate(
        self,
        state: Any,
        frozen: FrozenPolicy,
        view: Rollout,
        keys: Keys,
        number: int,
        times: Int[Array, " envs"],
    ) -> Gradients:
        if self.recipe.fit_first:
            state, view = self._fitted_first(state, frozen, view, keys, number)
        view, terms = self._weighed(state, view)
        surrogate = self.algorithm.surrogate(state, view, terms)
        samples, num_envs, unit = surrogate.samples, len(times), frozen.returns.magnitude()
        actor = TrainState.create(frozen.actor)

        def of_step(index: Int[Array, ""]) -> Vector:
            return unit * surrogate.estimate(actor, Samples(samples.rows, index[None], 0, 1, 1))

        steps = None
        if self.splits:  # one program serves both uses, which saves compiling `weigh` twice
            steps = jax.lax.cond(
                times[0] == NO_STEP,
                lambda: jnp.zeros((num_envs, len(actor.weights)), jnp.float32),
                lambda: jax.vmap(of_step)(times * num_envs + jnp.arange(num_envs)),
            )
        return Gradients(unit * surrogate.estimate(actor, samples) / surrogate.divisor, steps)

    def _fitted_first(
        self, state: Any, frozen: FrozenPolicy, view: Rollout, keys: Keys, number: int
    ) -> tuple[Any, Rollout]:
        """V and then ψ learn from the batch at the recipe's own rates. No other batch sees that."""
        critic_key, key = split(key_for(keys, Stream.MINIBATCHES, number))
        if self.estimator.uses_critic:
            target = self._weighed(state, view)[1].value_target
            critic = self.algorithm.fit_critic(frozen.critic, view, target, critic_key)
            view = preprocessing.with_values(view, frozen._replace(critic=critic).agent)
        return self.estimator.refit(state, *self._weighed(state, view), frozen.actor, key), view
