"""E[Σ_t c_t · ∇ log π(a_t|s_t) · A(s_t, a_t)] on the exact problems, with no sampling.

That is the gradient of Σ_t c_t · E_s E_{a~π} Q_t(s, a) when only π moves, while Q and the
distribution of s are held still. Each problem supplies the terms of this sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.envs.jax.exact import LQG, Bandit, Chain, GaussianBandit
from steadygrad.optim import TrainState, Vector
from steadygrad.policies.agent import Agent
from steadygrad.policies.distributions import Distribution
from steadygrad.policies.networks import Network
from steadygrad.policies.normalizers import LINEAR_RANGE, Moments

UNREACHED_DEVIATIONS = 6  # a Gaussian goes further once in 500 million draws


class Expected(NamedTuple):
    q: Float[Array, " time"]  # E_s E_a Q_t(s, a), up to a constant
    holds: Bool[Array, ""] | bool = True  # False if the policy breaks the method's assumption


def obstacle(env: CompiledEnv | None, agent: Agent) -> str | None:
    """Why this environment and kind of policy have no exact gradient, if they have none."""
    if type(env) not in _METHODS:
        return "the environment has no exact gradient"
    if agent.memory_size:
        return "a policy with a memory has no exact gradient"
    network = agent.actor.network
    if isinstance(env, LQG) and not (isinstance(network, Network) and not network.hidden):
        return "LQG's gradient is exact only for a linear policy (hidden=none)"
    return None


def exact_gradient(
    env: CompiledEnv, agent: Agent, gamma: float, discounted: bool
) -> tuple[Vector, Bool[Array, ""]]:
    """The gradient per episode, and whether it holds: observations far from the mean spoil it."""
    actor = TrainState.create(agent.actor)

    def total(weights: Vector) -> tuple[Array, Any]:
        q, holds = _METHODS[type(env)](env, agent._replace(actor=actor.at(weights)), gamma)
        return q @ np.float32(gamma if discounted else 1) ** np.arange(len(q), dtype="f"), holds

    return jax.grad(total, has_aux=True)(actor.weights)


def _policy(agent: Agent, observations: Any) -> Distribution:
    return agent.actor(agent.encode((jnp.asarray(observations),)))


def _bandit(env: Bandit, agent: Agent, gamma: float) -> Expected:
    return Expected(_policy(agent, np.zeros((1, 1), "f")).probabilities[:, 0, 0])


def _gaussian_bandit(env: GaussianBandit, agent: Agent, gamma: float) -> Expected:
    policy = _policy(agent, np.zeros((1, 1), "f"))
    return Expected(-((policy.mean - 1) ** 2 + policy.std**2)[:, 0])


def _chain(env: Chain, agent: Agent, gamma: float) -> Expected:
    """Dynamic programming: values backward in time, and the chance of each place forward."""
    places = np.arange(len(env.PAY))
    left, right = (np.eye(len(places), dtype="f")[(places + d).clip(0, env.GOAL)] for d in (-1, 1))
    moves = np.stack([left + env.slip * (right - left), right + env.slip * (left - right)], axis=1)
    pay, going = np.array(env.PAY, "f") + env.offset, places != env.GOAL

    states = np.array([(place, t) for t in range(env.STEPS) for place in places], np.int32)
    policy = _policy(agent, states).probabilities.reshape(env.STEPS, len(places), 2)

    def backward(later: Array, chance: Array) -> tuple[Array, Array]:
        q = moves @ (pay + gamma * going * later)
        return (chance * q).sum(1), q

    def forward(visits: Array, chance: Array) -> tuple[Array, Array]:
        return jnp.einsum("s,sa,sat->t", visits, chance, moves) * going, visits

    held, start = stop_gradient(policy), jnp.float32(places == env.START)
    _, q = jax.lax.scan(backward, jnp.zeros_like(start), held, reverse=True)
    _, visits = jax.lax.scan(forward, start, held)
    return Expected(jnp.einsum("ts,tsa,tsa->t", visits, policy, q))


def _lqg(env: LQG, agent: Agent, gamma: float) -> Expected:
    """With z = (observation, 1), z' = Az + Ba and μ = Kz, so E[zzᵀ] recurs and V is zᵀPz."""
    a, b = np.eye(6, dtype="f"), np.zeros((6, 2), "f")
    a[0, 2] = a[1, 3] = b[2, 0] = b[3, 1] = env.DT
    a[4, 5] = 1 / env.STEPS
    in_s = np.diag(np.array([1, 1, 1, 1, 0, 0], "f"))

    # The mean is affine within the normaliser's linear range, so six points near the centre give K.
    moments = agent.normalizers.observations or Moments.empty(5)
    centre, unit = moments.mean, moments.scale
    policy = _policy(agent, centre[None] + jnp.eye(6, 5, dtype="f") * unit[None])
    slopes = (policy.mean[:5] - policy.mean[5:]).T / unit[None]
    gain = jnp.column_stack([slopes, policy.mean[5] - slopes @ centre])
    closed_loop, spread = a + b @ gain, b @ jnp.diag(policy.std[0] ** 2) @ b.T + env.noise * in_s
    cost = in_s + env.ACTION_COST * gain.T @ gain

    def advanced(square: Array) -> Array:
        return closed_loop @ square @ closed_loop.T + spread

    def forward(now: tuple[Array, Array], _: None) -> tuple[Any, Any]:
        return (closed_loop @ now[0], advanced(now[1])), now

    def backward(later: Array, _: None) -> tuple[Array, Array]:
        return gamma * closed_loop.T @ later @ closed_loop - cost, later

    def q(square: Array, later: Array) -> Array:
        exploration = env.ACTION_COST * (policy.std[0] ** 2).sum()
        return gamma * (later * advanced(square)).sum() - (cost * square).sum() - exploration

    start = jnp.array([*env.START, 0, 1], "f"), jnp.asarray(env.START_VARIANCE * in_s)
    means, covariances = stop_gradient(jax.lax.scan(forward, start, length=env.STEPS)[1])
    values = jax.lax.scan(backward, jnp.zeros_like(a), length=env.STEPS, reverse=True)[1]
    squares = covariances + means[:, :, None] * means[:, None]

    deviations = jnp.sqrt(jnp.diagonal(covariances, axis1=1, axis2=2)[:, :5])
    reach = jnp.abs(means[:, :5] - centre[None]) + UNREACHED_DEVIATIONS * deviations
    linear = agent.normalizers.observations is None or (reach < LINEAR_RANGE * unit[None]).all()
    return Expected(jax.vmap(q)(squares, stop_gradient(values)), linear)


_METHODS: dict[type, Callable[[Any, Agent, float], Expected]] = {
    Bandit: _bandit,
    GaussianBandit: _gaussian_bandit,
    Chain: _chain,
    LQG: _lqg,
}
