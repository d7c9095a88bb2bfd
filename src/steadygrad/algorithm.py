"""An algorithm is a gradient estimator plus an update rule. This is one update of any such pair.

    rollout ── prepare ──┬── improve_actor
                         ├── improve_critic
                         └── refit_estimator

The three sub-updates read the same state and change different parts of it. So V and ψ are used
before they are fitted, and the three can run on different cores.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from steadygrad import preprocessing
from steadygrad.batches import Samples
from steadygrad.compiling import block_limit, chosen_if, in_any_seed
from steadygrad.envs.batch_shape import BatchShape, cutoffs
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.sampler import CompiledSampler
from steadygrad.errors import InputError, did_you_mean
from steadygrad.estimators.base import Estimator, PerStep, Terms, checked_terms
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.memory import blank_memory
from steadygrad.policies.normalizers import Count
from steadygrad.policies.policy import Policy
from steadygrad.randomness import Stream, key_for, split, stream_keys
from steadygrad.rollout import Action, Rollout
from steadygrad.schedules import Linear, Scalar, as_pytree, as_schedule, as_static, evaluate
from steadygrad.spaces.task import Task
from steadygrad.state import Clock, Running, State
from steadygrad.updates.base import Metrics, UpdateRule
from steadygrad.updates.diagnostics import GROUPS, SignalToNoise, critic_quality, policy_change
from steadygrad.updates.surrogate import Normalize, Sample, Surrogate

# The signal-to-noise ratio costs one pass over a batch, so it is measured once in this many.
PASSES_PER_MEASUREMENT = 50
RESERVED_METRICS = {"step", "episode", "episodes", "update", "return", "reward", "recipe", "seed"}

Changes = tuple[dict[str, Any], Metrics]  # new values for some fields of the state, and metrics


class Batch(NamedTuple):
    """A rollout that is ready to learn from."""

    rollout: Rollout
    terms: Terms
    clock: Clock  # as it stood before the rollout


def _static(default: Any = dataclasses.MISSING) -> Any:
    return eqx.field(default=default, static=True)


def _in_turn(*jobs: Callable[[], Changes]) -> list[Changes]:
    return [job() for job in jobs]


class Algorithm(eqx.Module):
    """A pytree whose numbers are leaves. All methods but `policy` are pure functions.

    `steadygrad.algorithm` makes one from a recipe. Its settings keep their names here.
    """

    estimator: Estimator = eqx.field(converter=as_pytree)
    update_rule: UpdateRule = eqx.field(converter=as_pytree)
    architecture: Architecture = _static()
    batch_shape: BatchShape = _static()
    budget: int = _static()
    unit: Literal["steps", "episodes"] = _static("steps")
    env: CompiledEnv | None = eqx.field(default=None, converter=as_static)
    sgd: MinibatchSGD = eqx.field(default_factory=MinibatchSGD)  # the actor's
    critic_sgd: MinibatchSGD = eqx.field(default_factory=MinibatchSGD)
    gamma: Scalar = 0.99
    entropy: Scalar = 0.0
    value_coef: Scalar = 0.5
    init_std: Scalar = 0.6
    std: Scalar | None = None
    stagger: Int[Array, ""] | int = eqx.field(default=None, converter=lambda n: n or 0)
    normalize: Normalize = _static("none")
    discount_gradient: bool = _static(False)
    reset_at_reward: bool = _static(False)
    fit_first: bool = _static(False)
    sequence: int = _static(32)  # the steps that a recurrent cell's gradient flows back through
    critic_follows_lr: bool = _static(False)  # whether `replace(lr=)` sets the critic's too
    _budget: tuple[int, int] = eqx.field(init=False)  # as leaves, so a new one compiles nothing

    def __post_init__(self) -> None:
        self._budget = tuple(Count.from_int(self.budget).words.tolist())

    def __check_init__(self) -> None:
        if self.estimator.whole_episodes and not self.batch_shape.whole_episodes:
            raise InputError("This estimator needs batches of whole episodes.")
        if self.estimator.uses_critic != (self.architecture.critic != "none"):
            raise InputError("The architecture must have a critic just if the estimator uses one.")

    @property
    def task(self) -> Task:
        return self.architecture.task

    @property
    def updates(self) -> int:
        """How many the budget allows. Where that depends on episodes, they count at full length."""
        shape = self.batch_shape
        if self.unit == "steps":
            return -(-self.budget // (shape.num_envs * shape.horizon))
        if not shape.whole_episodes and not self.task.time_limit:
            raise InputError("Without a time limit, a budget in episodes has no number of updates.")
        steps = 1 if shape.whole_episodes else self.task.time_limit or 0
        return -(-self.budget * steps // shape.divisor)

    def replace(self, **settings: Any) -> Self:
        """With other values, which may be traced, for some settings or parts."""
        if "lr" in settings and self.critic_follows_lr:
            settings = {"critic_lr": settings["lr"]} | settings
        known: set[str] = set()
        replaced = _replaced(self, settings, known)
        for name in settings.keys() - known:
            raise InputError(f"This algorithm has no {name} to replace.{did_you_mean(name, known)}")
        replaced.__check_init__()
        return replaced

    def init(self, key: PRNGKeyArray | int) -> State:
        """The state before any data. An integer gives the streams of that `--seed`."""
        keys, clock = jnp.asarray(stream_keys(key)), Clock(jnp.int32(0), Count.from_int(0))
        now, (envs, time, whole) = self.at(clock), dataclasses.astuple(self.batch_shape)
        agent_key, estimator_key = split(key_for(keys, Stream.WEIGHTS))
        agent = self.architecture.build(agent_key, now.init_std if now.std is None else now.std)
        position = None
        if self.env:
            # The first update has the key numbered 0, so the first episodes take another.
            position = now._sampler.start(
                key_for(keys, Stream.ENVIRONMENTS, jnp.int32(-1)), agent.memory_size
            )
            position = position._replace(
                cutoff=None if whole else cutoffs(envs, jnp.int32(self.stagger))
            )
        example = preprocessing.example_rollout(agent, time, envs, whole)
        state = State(
            keys,
            clock,
            position,
            Running(jnp.zeros(envs, jnp.float32), jnp.zeros(envs, jnp.int32)),
            agent.normalizers,
            jnp.zeros(envs, jnp.float32),
            now.sgd.init(agent.actor),
            now.update_rule.init(),
            now.critic_sgd.init(agent.critic) if self.architecture.critic == "separate" else None,
            now.estimator.init(example, estimator_key),
            SignalToNoise.empty(),
            blank_memory(agent.memory_size, envs)
            if self.architecture.critic == "separate"
            else None,
        )
        return jax.tree.map(jnp.asarray, state)

    def step(self, state: State) -> tuple[State, Metrics]:
        """Collect a rollout from the JAX environment, and update on it."""
        return self.update(*self.collect(state))

    def collect(self, state: State) -> tuple[State, Rollout]:
        if state.position is None:
            raise InputError(
                "This environment does not run in JAX. Step it yourself with `act`, and pass "
                "`rollout` to `update`."
            )
        streams = Stream.ACTIONS, Stream.ENVIRONMENTS
        keys = (key_for(state.keys, stream, state.clock.updates) for stream in streams)
        rollout, position = self._sampler.collect(self.agent(state), state.position, *keys)
        return state._replace(position=position), rollout

    def update(
        self, state: State, rollout: Rollout, run: Callable[..., Sequence[Changes]] = _in_turn
    ) -> tuple[State, Metrics]:
        """Learn from a rollout that the state's policy played. `run` calls the sub-updates."""
        (changes, metrics), batch = self.prepare(state, rollout)
        state = state._replace(**changes)
        for changes, more in run(*(partial(f, self, state, batch) for f in self.sub_updates)):
            state, metrics = state._replace(**changes), metrics | more
        return state, metrics

    def act(
        self,
        state: State,
        observation: Any,
        key: PRNGKeyArray | None = None,
        mask: Any = None,
        memory: Any = None,
    ) -> tuple[Any, Action, Any]:
        """An action for the environment, the sample for `rollout`, and any next memory.

        It is greedy without a key. Set the memory to 0 in each row where an episode begins.
        """
        return self.policy(state).sample(observation, key, mask, memory)

    def rollout(
        self,
        state: State,
        observation: Any,
        action: Action,
        reward: PerStep,
        terminated: Bool[Array, "time envs"],
        truncated: Bool[Array, "time envs"],
        next_observation: Any,
        mask: Bool[Array, "time envs options"] | None = None,
        valid: Bool[Array, "time envs"] | None = None,
        memory: Any = None,
    ) -> Rollout:
        """A rollout from steps that `act` chose under this state, as [time, envs] arrays.

        At a truncation, `next_observation` must be the episode's real last one. `memory` is what
        `act` was given at the first of these steps.
        """
        envs, horizon, whole = dataclasses.astuple(self.batch_shape)
        shape = jnp.shape(reward)
        if shape[1:] != (envs,) or not (whole or shape[0] == horizon):
            raise InputError(f"reward has shape {shape}, not [time, envs] = {(horizon, envs)}.")
        if not isinstance(action, Action):
            raise InputError("action must be the samples that `act` returns second, stacked.")
        real = jnp.ones(shape, bool) if valid is None else jnp.asarray(valid, bool)
        steps = {"observation": observation, "next": next_observation, "action": action}
        steps |= {"reward": jnp.where(real, jnp.asarray(reward, jnp.float32), 0), "valid": real}
        steps |= {"mask": None if mask is None else jnp.asarray(mask, bool)}
        for name, flags in (("terminated", terminated), ("truncated", truncated)):
            steps[name] = real & jnp.asarray(flags, bool)
        agent, padded = self.agent(state), whole or valid is not None
        return preprocessing.rollout_from_steps(agent, state.running.length, steps, padded, memory)

    def policy(self, state: State) -> Policy:
        return Policy(self.agent(state), self.architecture)

    def agent(self, state: State) -> Agent:
        actor = state.actor.module
        shared = actor.network if self.architecture.critic == "shared" else None
        return Agent(actor, state.critic.module if state.critic else shared, state.normalizers)

    def finished(self, state: State) -> Bool[Array, ""]:
        """Whether the budget is spent."""
        return state.clock.spent.reached(Count(jnp.array(self._budget)))

    def at(self, clock: Clock | None = None) -> Self:
        """With each schedule at the value that it has reached or, without a clock, at its start."""
        if clock is None:
            return evaluate(self, 0.0, 0)
        budget = Count(jnp.array(self._budget))
        progress = jnp.minimum(clock.spent.approximately() / budget.approximately(), 1)
        return evaluate(self, progress, clock.updates)

    @property
    def sub_updates(self) -> list[Callable[[Self, State, Batch], Changes]]:
        kind = type(self)
        if self.estimator.learns() and not self.fit_first:
            return [kind.improve_actor, kind.improve_critic, kind.refit_estimator]
        return [kind.improve_actor, kind.improve_critic]

    def prepare(self, state: State, raw: Rollout) -> tuple[Changes, Batch]:
        """Normalise a rollout, apply the critic, and have the estimator weigh its steps."""
        now = self.at(state.clock)
        normalizers, discounted_return = preprocessing.update_normalizers(
            state.normalizers, state.discounted_return, raw, self.task, now.gamma
        )
        # Observations keep the statistics that they were acted on with, so that ρ starts at 1.
        acted_with = state.normalizers._replace(returns=normalizers.returns)
        agent = self.agent(state._replace(normalizers=acted_with))
        rollout = preprocessing.normalize(raw, agent, now.gamma, self.reset_at_reward)

        memory = state.critic_memory
        if self.architecture.critic == "shared" and raw.memory is not None:
            memory = raw.memory[0]

        def weigh(state: State) -> Batch:
            valued = preprocessing.with_values(rollout, self.agent(state), raw.value, memory)
            return Batch(valued, checked_terms(now.estimator, state.estimator, valued), state.clock)

        batch, (running, metrics) = weigh(state), state.running.update(raw)
        metrics["reward"] = raw.mean(raw.reward)
        if agent.critic is not None:
            metrics |= critic_quality(batch.rollout, batch.terms.value_target)  # type: ignore[arg-type]
        changes: dict[str, Any] = {}
        if state.critic_memory is not None:
            changes["critic_memory"] = preprocessing.final_critic_memory(
                batch.rollout, agent.critic
            )
        if self.fit_first:
            changes |= self._fitted_critic(state, batch)
            batch = weigh(state._replace(**changes))
            changes |= self.refit_estimator(state, batch)[0]
            batch = weigh(state._replace(**changes))

        spent = (raw.valid if self.unit == "steps" else raw.completed).sum()
        changes |= {"clock": Clock(state.clock.updates + 1, state.clock.spent.plus(spent))}
        changes |= {"normalizers": normalizers, "discounted_return": discounted_return}
        return (changes | {"running": running}, metrics), batch

    def improve_actor(self, state: State, batch: Batch) -> Changes:
        now = self.at(batch.clock)
        rule, surrogate = now.update_rule, now.surrogate(state.estimator, *batch[:2])
        actor, rule_state, own = rule.update(
            state.rule, state.actor, surrogate, _key(state, batch, 0)
        )
        if now.std is not None:
            actor = actor.with_params(actor.module.with_std(now.std))
        metrics = policy_change(actor.module, surrogate, rule, rule_state) | own
        for name in metrics:
            if name in RESERVED_METRICS or not name.isidentifier() or jnp.ndim(metrics[name]):
                raise InputError(f"The metric {name!r} must be one number, with a name of its own.")
        if rule.uses_sgd and (lr := now.sgd.learning_rate(state.actor)) is not None:
            metrics["lr"] = lr
        return {"actor": actor, "rule": rule_state}, metrics

    def improve_critic(self, state: State, batch: Batch) -> Changes:
        """This sub-update is the shorter, so it also measures the gradient's noise."""
        due = batch.clock.updates % self.measurement_period == 0
        measured = jax.lax.cond(
            in_any_seed(due),
            lambda: chosen_if(due, self.measure_noise(state, batch), state.signal_to_noise),
            lambda: state.signal_to_noise,
        )
        changes = {} if self.fit_first else self._fitted_critic(state, batch)
        return changes | {"signal_to_noise": measured}, {"snr": measured.ratio}

    def refit_estimator(self, state: State, batch: Batch) -> Changes:
        estimator, key = self.at(batch.clock).estimator, _key(state, batch, 2)
        refitted = estimator.refit(state.estimator, *batch[:2], state.actor.module, key)
        return {"estimator": refitted}, {}

    def surrogate(self, estimator_state: Any, rollout: Rollout, terms: Terms) -> Surrogate:
        """What the update rule ascends. Schedules must have been evaluated, by `at`."""
        rows = Sample.from_rollout(rollout, terms, self.normalize, self.discount_gradient)

        def critic_loss(value: Array, sample: Any) -> Array:
            loss = self.update_rule.critic_loss(value, sample.terms.value_target, sample.value)
            return self.value_coef * loss

        return Surrogate(
            self.estimator,
            estimator_state,
            Samples.from_rollout(rollout, rows, self._sequence_length),
            self.batch_shape.divisor,
            self.sgd,
            self.entropy,
            critic_loss if self.architecture.critic == "shared" else None,
        )

    def fit_critic(
        self, critic: TrainState, rollout: Rollout, target: Any, key: PRNGKeyArray
    ) -> TrainState:
        """Fit a critic of its own to [time, envs] targets. Schedules must have been evaluated."""

        def loss(network: Any, rows: Any) -> Array:
            return self.update_rule.critic_loss(network(rows[0])[:, 0], *rows[1:])

        rows = preprocessing.critic_inputs(rollout), target, rollout.value
        samples = Samples.from_rollout(rollout, rows, self._sequence_length)
        return self.critic_sgd.minimize(loss, critic, samples, key)

    def measure_noise(self, state: State, batch: Batch) -> SignalToNoise:
        surrogate = self.at(batch.clock).surrogate(state.estimator, *batch[:2])
        return state.signal_to_noise.update(state.actor, surrogate, batch.rollout)

    @property
    def critic_passes(self) -> int:
        return self.critic_sgd.epochs if self.architecture.critic == "separate" else 0

    @property
    def measurement_period(self) -> int:
        """Updates between two measurements of the signal-to-noise ratio."""
        # In a tiny batch, the pass over each group costs as much as one over all.
        cost = GROUPS if self.batch_shape.num_envs * self.batch_shape.horizon < block_limit() else 1
        passes = 1 + self.update_rule.passes(self.sgd) + self.critic_passes
        return -(-PASSES_PER_MEASUREMENT * cost // passes)

    @property
    def _sequence_length(self) -> int:
        return self.sequence if self.architecture.memory else 1

    @property
    def _sampler(self) -> CompiledSampler:
        assert self.env is not None
        return CompiledSampler(self.env, self.task, self.batch_shape)

    def _fitted_critic(self, state: State, batch: Batch) -> dict[str, Any]:
        if state.critic is None:
            return {}
        now, target = self.at(batch.clock), batch.terms.value_target
        return {
            "critic": now.fit_critic(state.critic, batch.rollout, target, _key(state, batch, 1))
        }


def _key(state: State, batch: Batch, sub_update: int) -> PRNGKeyArray:
    return key_for(state.keys, Stream.MINIBATCHES, 3 * batch.clock.updates + sub_update)


def _replaced(part: Any, settings: dict[str, Any], known: set[str], prefix: str = "") -> Any:
    """Set every field in a tree of modules that has a setting's name, and note the names met."""
    part = copy.copy(part)
    for field in dataclasses.fields(part):
        name, value = prefix + field.name, getattr(part, field.name)
        if name not in settings and field.name in ("max_grad_norm", "optimizer"):
            name = field.name  # the actor, the critic and ψ share these
        if name in ("budget", "unit", "env", "_budget"):
            continue
        known.add(name)
        if name in settings:
            new = settings[name]
            if isinstance(new, Estimator | UpdateRule):
                new = as_pytree(new)
            elif not field.metadata.get("static") and not isinstance(new, eqx.Module):
                scheduled = isinstance(value, Linear) or isinstance(new, tuple) or callable(new)
                new = as_schedule(new) if scheduled else new
            value = new
        elif isinstance(value, Estimator | UpdateRule | MinibatchSGD):
            inner = field.name.removesuffix("sgd") if isinstance(value, MinibatchSGD) else ""
            value = (
                _replaced(value, settings, known, inner) if isinstance(value, eqx.Module) else value
            )
        object.__setattr__(part, field.name, value)
    return part
