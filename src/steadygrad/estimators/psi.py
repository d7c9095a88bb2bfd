"""Learned functions ψ(s, a) of the state and the action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from steadygrad.batches import Samples
from steadygrad.estimators.base import PerRow, PerStep
from steadygrad.estimators.reinforce import MovingAverage
from steadygrad.optim import MinibatchSGD, TrainState
from steadygrad.policies.distributions import Distribution, chosen
from steadygrad.policies.layers import ACTIVATIONS, Dense
from steadygrad.policies.networks import Network
from steadygrad.policies.observations import Inputs
from steadygrad.randomness import split
from steadygrad.rollout import Action, Rollout
from steadygrad.schedules import Scalar

Continuous = Float[Array, "rows dimensions"]
OfAction = Callable[[Continuous], PerRow]
Form = Literal["linear", "quadratic", "mlp", "centred"]

# ψ starts near 0, where it changes nothing.
HEAD_GAIN = 0.01


def gradient_of(function: OfAction, action: Continuous) -> Continuous:
    """∂/∂a in each row. Rows are independent, so one gradient of their sum gives all."""
    return jax.grad(lambda a: function(a).sum())(action)


def curvature(function: OfAction, action: Continuous) -> Continuous:
    """The diagonal of ∂²/∂a² in each row."""

    def along(axis: Float[Array, " dimensions"]) -> PerRow:
        return gradient_of(lambda a: gradient_of(function, a) @ axis, action) @ axis

    return jax.vmap(along, out_axes=1)(jnp.eye(action.shape[1], dtype=action.dtype))


@dataclass(frozen=True)
class PsiLayers:
    """The hidden layers of a ψ or Q network."""

    hidden: tuple[int, ...] = (100, 100)
    activation: str = "tanh"

    def network(self, example: Rollout, outputs: int, key: PRNGKeyArray) -> Network:
        inputs = jax.tree.map(lambda x: x[0], example.observation)
        return Network(
            inputs, self.hidden, outputs, key, activation=self.activation, head_gain=HEAD_GAIN
        )


def psi_sgd_field() -> Any:
    """The field for how ψ or Q is fitted, with its default."""
    return eqx.field(default_factory=lambda: MinibatchSGD(1e-3, 2, 8, max_grad_norm=0.5))


class Mlp(eqx.Module):
    """Layers on the state, which the action joins at the last hidden one (Liu et al. 2018)."""

    state: Network
    action: Dense
    head: Dense

    def __init__(self, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        keys, inputs = split(key, 3), jax.tree.map(lambda x: x[0], example.observation)
        *before, joined = layers.hidden
        self.state = Network(inputs, tuple(before), joined, keys[0], activation=layers.activation)
        self.action = Dense(example.action.continuous.shape[-1], joined, 1.0, keys[1])
        self.head = Dense(joined, 1, HEAD_GAIN, keys[2])

    def __call__(self, observation: Inputs, policy: Distribution) -> OfAction:
        state, activate = self.state(observation), ACTIVATIONS[self.state.activation]
        return lambda a: self.head(activate(state + self.action(a)))[:, 0]


class Linear(eqx.Module):
    """ψ = ∇a q(s, μ) · (a − μ), with q a network."""

    q: Mlp

    def __init__(self, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        self.q = Mlp(example, layers, key)

    def __call__(self, observation: Inputs, policy: Distribution) -> OfAction:
        tangent = gradient_of(self.q(observation, policy), policy.mean)
        return lambda a: (tangent * (a - policy.mean)).sum(-1)


class Quadratic(eqx.Module):
    """ψ = c(s) − (a − m(s))ᵀ D⁻¹ (a − m(s)). Without c it could not fit Â, whose mean is 0."""

    network: Network
    root: Float[Array, " dimensions"]  # D^(-1/2)

    def __init__(self, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        dimensions = example.action.continuous.shape[-1]
        self.network = layers.network(example, dimensions + 1, key)
        self.root = jnp.full(dimensions, 0.3 / dimensions**0.5, jnp.float32)

    def __call__(self, observation: Inputs, policy: Distribution) -> OfAction:
        outputs = self.network(observation)
        peak, offset = outputs[:, :-1], outputs[:, -1]
        return lambda a: offset - (((a - peak) * self.root[None]) ** 2).sum(-1)


class Centred(eqx.Module):
    """ψ = k(s) · ξ + ½ Σ h_i(s) (ξ_i² − 1), whose mean over the policy's actions is exactly 0."""

    network: Network

    def __init__(self, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        self.network = layers.network(example, 2 * example.action.continuous.shape[-1], key)

    def __call__(self, observation: Inputs, policy: Distribution) -> OfAction:
        k, h = jnp.split(self.network(observation), 2, axis=-1)

        def psi(a: Continuous) -> PerRow:
            noise = (a - policy.mean) / policy.std
            return (k * noise + 0.5 * h * (noise**2 - 1)).sum(-1)

        return psi


FORMS = {"linear": Linear, "quadratic": Quadratic, "mlp": Mlp, "centred": Centred}


class PsiAtStates(NamedTuple):
    """ψ(s, ·) for a batch of states: a function of the continuous actions plus a table."""

    continuous: OfAction
    table: Float[Array, "rows choices options"]

    def __call__(self, action: Action) -> PerRow:
        return self.continuous(action.continuous) + chosen(self.table, action)


class Psi(eqx.Module):
    form: Any  # one of FORMS, or None without continuous actions
    table: Network | None
    centred: bool = eqx.field(static=True)

    def __init__(self, form: Form, example: Rollout, layers: PsiLayers, key: PRNGKeyArray) -> None:
        keys, (choices, options) = split(key), example.policy.probabilities.shape[-2:]
        gaussian = example.action.continuous.shape[-1] > 0
        self.form = FORMS[form](example, layers, keys[0]) if gaussian else None
        self.table = layers.network(example, choices * options, keys[1]) if choices else None
        self.centred = form == "centred"

    def __call__(
        self, observation: Inputs, policy: Distribution, unit: Scalar = 1.0
    ) -> PsiAtStates:
        table = jnp.zeros_like(policy.log_probabilities)
        if self.table is not None:
            table = self.table(observation).reshape(table.shape)
        if self.centred:
            table -= (policy.probabilities * table).sum(-1, keepdims=True)
        form = self.form(observation, policy) if self.form else lambda a: a.sum(-1)
        return PsiAtStates(lambda a: unit * form(a), unit * table)


def squared_error(
    psi: PsiAtStates, policy: Distribution, action: Action, advantage: PerRow
) -> PerRow:
    return (advantage - psi(action)) ** 2


class LearnedPsi(NamedTuple):
    """ψ in training. Its network works in units of the advantage's size, whatever that is."""

    model: TrainState[Psi]
    mean_square: MovingAverage

    @classmethod
    def create(
        cls, form: Form, example: Rollout, layers: PsiLayers, sgd: MinibatchSGD, key: PRNGKeyArray
    ) -> LearnedPsi:
        psi = Psi(form, example, layers, key)
        return cls(sgd.init(psi), MovingAverage.empty())

    @property
    def unit(self) -> Float[Array, ""]:
        """0 before any data, which makes ψ exactly 0."""
        return jnp.sqrt(self.mean_square.mean)

    def __call__(self, observation: Inputs, policy: Distribution) -> PsiAtStates:
        return self.model.module(observation, policy, self.unit)

    def fit(
        self,
        loss: Callable[[PsiAtStates, Distribution, Action, PerRow], PerRow],
        rollout: Rollout,
        advantage: PerStep,
        sgd: MinibatchSGD,
        key: PRNGKeyArray,
    ) -> LearnedPsi:
        """Lower the mean of `loss(ψ, policy, action, Â)` over the rollout's steps."""
        psi, target = self.rescaled(rollout, advantage)
        rows = rollout.observation, rollout.policy, rollout.action, target
        samples = Samples.from_rollout(rollout, rows)
        model = sgd.minimize(lambda f, row: loss(f(*row[:2]), *row[1:]), psi.model, samples, key)
        return psi._replace(model=model)

    def rescaled(self, rollout: Rollout, advantage: PerStep) -> tuple["LearnedPsi", PerStep]:
        """Follow the size of the advantages, and give them in that unit as targets."""
        psi = self._replace(mean_square=self.mean_square.update(rollout.mean(advantage**2)))
        return psi, advantage / jnp.where(psi.unit > 0, psi.unit, 1)
