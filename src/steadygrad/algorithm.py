"""One update of any recipe, on any back end, as pure functions of the state.

    rollout ── prepare ──┬── improve_actor
                         ├── refit_critic
                         └── refit_estimator

The three lanes after `prepare` read the same state and change different parts of it. So V and ψ
are used before they are fitted, and the lanes can run on different cores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from steadygrad.batches import Samples, block_limit
from steadygrad.compiling import chosen_if, in_any_seed
from steadygrad.envs.batch_shape import BatchShape, cutoffs
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.sampler import CompiledSampler
from steadygrad.estimators.base import Terms, checked_terms
from steadygrad.optim import TrainState
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.normalizers import Count
from steadygrad.randomness import Stream, key_for, split
from steadygrad.recipes import build
from steadygrad.recipes.checks import learns_psi
from steadygrad.recipes.settings import Recipe
from steadygrad.rollout import Rollout
from steadygrad.runs.history import Unit
from steadygrad.spaces.task import Task
from steadygrad.training import assessment
from steadygrad.training.state import Clock, Constants, State, settings_at
from steadygrad.updates.base import Metrics
from steadygrad.updates.diagnostics import GROUPS, SignalToNoise, critic_quality, policy_change
from steadygrad.updates.surrogate import Objective, Row

Changes = dict[str, Any]  # new values for some fields of the state

# The signal-to-noise ratio costs one pass over a batch, so it is measured once in this many.
PASSES_PER_MEASUREMENT = 50


class Batch(NamedTuple):
    """A batch that is ready to learn from."""

    rollout: Rollout
    terms: Terms
    clock: Clock  # as it stood before the batch


Lane = Callable[[State, Batch], tuple[Changes, Metrics]]


@dataclass(frozen=True, eq=False)
class Learner:
    recipe: Recipe  # resolved; its numeric settings are read from the state instead
    task: Task
    env: CompiledEnv | None
    unit: Unit

    @cached_property
    def plan(self) -> BatchShape:
        return build.plan(self.recipe, self.task)

    @cached_property
    def architecture(self) -> Architecture:
        return build.architecture(self.recipe, self.task)

    @property
    def has_users_code(self) -> bool:
        own_env = self.env is not None and not type(self.env).__module__.startswith("steadygrad.")
        return own_env or bool(self.recipe.own_parts)

    @property
    def lanes(self) -> list[Lane]:
        learns = learns_psi(self.recipe) or self.recipe.baseline == "running"
        refits = (learns or self.recipe.estimator is not None) and not self.recipe.fit_first
        return [self.improve_actor, self.refit_critic] + [self.refit_estimator] * refits

    def init(self, constants: Constants) -> State:
        clock = Clock(jnp.int32(0), Count.from_int(0))
        now = settings_at(self.recipe, constants, clock)
        agent_key, estimator_key = split(key_for(constants.keys, Stream.WEIGHTS))
        std: Any = now.init_std if now.std is None else now.std
        agent = self.architecture.build(agent_key, std)
        critic = None
        if self.architecture.critic == "separate":
            critic = TrainState.create(agent.critic, build.critic_sgd(now).optimizer)
        # The first update has the key numbered 0, so the first episodes take another.
        start_key = key_for(constants.keys, Stream.ENVIRONMENTS, jnp.int32(-1))
        position = self._sampler.start(start_key) if self.env else None
        if position and not self.plan.whole_episodes:
            position = position._replace(cutoff=jnp.asarray(cutoffs(self.plan.num_envs, None)))
        return State(
            constants,
            clock,
            position,
            agent.normalizers,
            jnp.zeros(self.plan.num_envs, jnp.float32),
            TrainState.create(agent.actor, build.actor_optimizer(now)),
            build.rule(now).init(),
            critic,
            build.estimator(now, self.task).init(example_rollout(agent, self.plan), estimator_key),
            SignalToNoise.empty(),
        )

    def agent(self, state: State) -> Agent:
        return state.agent(self.architecture.critic == "shared")

    def collect(self, state: State) -> tuple[Changes, Rollout]:
        assert state.position is not None
        keys = state.key(Stream.ACTIONS), state.key(Stream.ENVIRONMENTS)
        rollout, position = self._sampler.collect(self.agent(state), state.position, *keys)
        return {"position": position}, rollout

    def prepare(self, state: State, raw: Rollout) -> tuple[Changes, Batch, Metrics]:
        now = settings_at(self.recipe, state.constants, state.clock)
        normalizers, carried = assessment.observe(
            state.normalizers, state.discounted_return, raw, self.task, now.gamma
        )
        # Observations keep the statistics that they were acted on with, so that ρ starts at 1.
        acted_with = state.normalizers._replace(returns=normalizers.returns)
        agent = self.agent(state._replace(normalizers=acted_with))
        rollout = assessment.normalized(raw, agent, now.gamma, now.reset_at_reward)

        def lesson_from(state: State) -> Batch:
            valued = assessment.valued(rollout, self.agent(state), known=raw.value)
            terms = checked_terms(build.estimator(now, self.task), state.estimator, valued)
            return Batch(valued, terms, state.clock)

        changes: Changes = {}
        batch, metrics = lesson_from(state), {}
        if agent.critic is not None:
            assert batch.terms.value_target is not None
            metrics = critic_quality(batch.rollout, batch.terms.value_target)
        if now.fit_first:
            changes |= self._fitted_critic(state, batch)
            batch = lesson_from(state._replace(**changes))
            changes |= self.refit_estimator(state, batch)[0]
            batch = lesson_from(state._replace(**changes))

        spent = (raw.valid if self.unit == "steps" else raw.completed).sum()
        clock = Clock(state.clock.updates + 1, state.clock.spent.plus(spent))
        changes |= {"clock": clock, "normalizers": normalizers, "discounted_return": carried}
        return changes, batch, metrics

    def improve_actor(self, state: State, batch: Batch) -> tuple[Changes, Metrics]:
        now, key = self._at(state, batch, lane=0)
        objective = self._objective(now, state, batch)
        actor, rule, metrics = build.rule(now).apply(state.actor, state.rule, objective, key)
        if now.std is not None:
            actor = actor.with_params(actor.module.with_std(now.std))  # type: ignore[arg-type]
        metrics = policy_change(actor.module, objective, now.clip) | metrics  # type: ignore[arg-type]
        if now.update != "trpo" and isinstance(now.optimizer, str):
            metrics["lr"] = now.lr  # type: ignore[assignment]
        return {"actor": actor, "rule": rule}, metrics

    def refit_critic(self, state: State, batch: Batch) -> tuple[Changes, Metrics]:
        """This lane is the shorter, so it also measures the gradient's noise."""
        due = batch.clock.updates % self.measurement_period == 0
        measured = jax.lax.cond(
            in_any_seed(due),
            lambda: chosen_if(due, self.measure_noise(state, batch), state.signal_to_noise),
            lambda: state.signal_to_noise,
        )
        changes = {} if self.recipe.fit_first else self._fitted_critic(state, batch)
        return changes | {"signal_to_noise": measured}, {"snr": measured.ratio}

    def refit_estimator(self, state: State, batch: Batch) -> tuple[Changes, Metrics]:
        now, key = self._at(state, batch, lane=2)
        refitted = build.estimator(now, self.task).refit(
            state.estimator, batch.rollout, batch.terms, state.actor.module, key
        )
        return {"estimator": refitted}, {}

    def measure_noise(self, state: State, batch: Batch) -> SignalToNoise:
        now = settings_at(self.recipe, state.constants, batch.clock)
        objective = self._objective(now, state, batch)
        return state.signal_to_noise.update(state.actor, objective, batch.rollout)

    def _fitted_critic(self, state: State, batch: Batch) -> Changes:
        if state.critic is None or batch.terms.value_target is None:
            return {}
        now, key = self._at(state, batch, lane=1)
        sgd, target = build.critic_sgd(now), batch.terms.value_target
        return {"critic": assessment.fit_critic(state.critic, batch.rollout, target, sgd, key)}

    def _at(self, state: State, batch: Batch, lane: int) -> tuple[Recipe, PRNGKeyArray]:
        key = key_for(state.constants.keys, Stream.MINIBATCHES, 3 * batch.clock.updates + lane)
        return settings_at(self.recipe, state.constants, batch.clock), key

    def _objective(self, now: Recipe, state: State, batch: Batch) -> Objective:
        rows = Row.from_rollout(batch.rollout, batch.terms, now.normalize, now.discount_gradient)
        return Objective(
            build.estimator(now, self.task),
            state.estimator,
            Samples.from_rollout(batch.rollout, rows),
            self.plan.divisor,
            now.entropy,  # type: ignore[arg-type]
            now.value_coef if self.architecture.critic == "shared" else None,
        )

    @property
    def _sampler(self) -> CompiledSampler:
        assert self.env is not None
        return CompiledSampler(self.env, self.task, self.plan)

    @property
    def measurement_period(self) -> int:
        r = self.recipe
        actor_passes = {"plain": 1, "trpo": 2 * r.cg_steps}.get(r.update, r.epochs)
        critic_passes = r.critic_epochs if self.architecture.critic == "separate" else 0
        # In a tiny batch, the pass over each group costs as much as one over all.
        passes = GROUPS if self.plan.num_envs * self.plan.horizon < block_limit() else 1
        return -(-PASSES_PER_MEASUREMENT * passes // (1 + actor_passes + critic_passes))


def example_rollout(agent: Agent, plan: BatchShape) -> Rollout:
    """Zeros in the shapes that an estimator will see."""
    task, batch = agent.actor.task, (plan.horizon, plan.num_envs)
    observation, mask = task.blank_observation(1), task.blank_mask(1)
    noise = jnp.zeros((1, task.noise_size), jnp.float32)
    _, action, policy, _ = jax.eval_shape(lambda: agent.decide(observation, mask, noise))  # type: ignore[arg-type]
    inputs = jax.eval_shape(lambda: agent.encode(observation))  # type: ignore[arg-type]

    def zeros(rows: Any, *batch: int) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((*batch, *x.shape[1:]), x.dtype), rows)

    numbers, flags = jnp.zeros(batch, jnp.float32), jnp.zeros(batch, bool)
    return Rollout(
        observation=zeros(inputs, *batch),
        mask=zeros(task.legal(observation, mask), *batch),
        action=zeros(action, *batch),
        policy=zeros(policy, *batch),
        reward=numbers,
        terminated=flags,
        truncated=flags,
        valid=~flags,
        age=jnp.zeros(batch, jnp.int32),
        last_observation=zeros(inputs, plan.num_envs),
        last_step=jnp.zeros(plan.num_envs, jnp.int32),
        padded=plan.whole_episodes,
        normalizers=agent.normalizers,
        value=numbers,
        next_value=numbers,
    )
