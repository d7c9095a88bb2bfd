"""JAX versions of Gymnasium's classic-control tasks. Their constants are Gymnasium's."""

import math
from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, Int, PRNGKeyArray

from steadygrad.envs.jax.base import AsGymnasium, CompiledEnv, Transition
from steadygrad.envs.source import EnvSource

State = Float[Array, " state"]


def _box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


def _symmetric_box(*high: float) -> spaces.Box:
    return _box([-bound for bound in high], list(high))


def _uniform(key: PRNGKeyArray, size: int) -> State:
    return jax.random.uniform(key, (size,), jnp.float32, -1, 1)


def _wrap(angle: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return angle - 2 * math.pi * jnp.floor(angle / (2 * math.pi) + 0.5)


@dataclass(frozen=True)
class CartPole(CompiledEnv):
    """Balance a pole by pushing its cart left or right (Barto, Sutton and Anderson 1983)."""

    max_episode_steps: int | None = 500
    sutton_barto_reward: bool = False

    TRACK, TILT = 2.4, math.radians(12)
    observation_space = _symmetric_box(2 * TRACK, np.inf, 2 * TILT, np.inf)
    action_space = spaces.Discrete(2)

    def reset(self, key: PRNGKeyArray) -> State:
        return 0.05 * _uniform(key, 4)

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Transition:
        _, speed, angle, spin = state
        mass, pole_mass, half_length, gravity, dt = 1.1, 0.1, 0.5, 9.8, 0.02
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        push = (
            jnp.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin**2 * sin
        ) / mass
        angular = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        linear = push - pole_mass * half_length * angular * cos / mass

        state = state + dt * jnp.stack([speed, linear, spin, angular])
        fallen = (jnp.abs(state[0]) > self.TRACK) | (jnp.abs(state[2]) > self.TILT)
        return state, jnp.where(fallen, -1.0, 0.0) if self.sutton_barto_reward else 1.0, fallen


@dataclass(frozen=True)
class Acrobot(CompiledEnv):
    """Swing two links above a bar with a motor at the elbow (Sutton 1996)."""

    max_episode_steps: int | None = 500

    MAX_SPIN = 4 * math.pi, 9 * math.pi
    observation_space = _symmetric_box(1, 1, 1, 1, *MAX_SPIN)
    action_space = spaces.Discrete(3)

    def reset(self, key: PRNGKeyArray) -> State:
        return 0.1 * _uniform(key, 4)

    def observe(self, state: State) -> Float[Array, "6"]:
        shoulder, elbow, *spins = state
        return jnp.stack(
            [jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), *spins]
        )

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Transition:
        torque, dt = action - 1, 0.2
        k1 = self._rate(state, torque)  # one Runge-Kutta step
        k2 = self._rate(state + dt / 2 * k1, torque)
        k3 = self._rate(state + dt / 2 * k2, torque)
        k4 = self._rate(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        limit = np.array(self.MAX_SPIN, np.float32)
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -limit, limit)])
        above = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, jnp.where(above, 0.0, -1.0), above

    @staticmethod
    def _rate(state: State, torque: Int[Array, ""]) -> State:
        """Each link has length, mass and moment of inertia 1, with its mass at its middle."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        cos, sin, gravity = jnp.cos(elbow), jnp.sin(elbow), 9.8
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        outer_load = 0.5 * gravity * jnp.sin(shoulder + elbow)
        swing = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        inner_load = 1.5 * gravity * jnp.sin(shoulder) + outer_load - swing
        drive = torque + coupling / inertia * inner_load - 0.5 * shoulder_spin**2 * sin - outer_load
        elbow_rate = drive / (1.25 - coupling**2 / inertia)
        shoulder_rate = -(coupling * elbow_rate + inner_load) / inertia
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])


@dataclass(frozen=True)
class Pendulum(CompiledEnv):
    """Swing a pendulum up, and hold it there, with too little torque to lift it directly."""

    max_episode_steps: int | None = 200
    g: float = 10.0

    observation_space = _symmetric_box(1, 1, 8)
    action_space = _symmetric_box(2)

    def reset(self, key: PRNGKeyArray) -> State:
        return _uniform(key, 2) * np.array([math.pi, 1], np.float32)

    def observe(self, state: State) -> Float[Array, "3"]:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def step(self, state: State, action: Float[Array, "1"], key: PRNGKeyArray) -> Transition:
        (angle, spin), torque, dt = state, jnp.clip(action[0], -2, 2), 0.05
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + (1.5 * self.g * jnp.sin(angle) + 3 * torque) * dt, -8, 8)
        return jnp.stack([_wrap(angle + spin * dt), spin]), -cost, False


@dataclass(frozen=True)
class MountainCar(CompiledEnv):
    """Rock an underpowered car out of a valley (Moore 1990)."""

    max_episode_steps: int | None = 200
    goal_velocity: float = 0.0

    observation_space = _box([-1.2, -0.07], [0.6, 0.07])
    action_space = spaces.Discrete(3)

    def reset(self, key: PRNGKeyArray) -> State:
        return jnp.append(-0.5 + 0.1 * _uniform(key, 1), 0)

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> Transition:
        state, arrived = self._drive(state, 0.001 * (action - 1), goal=0.5)
        return state, -1.0, arrived

    def _drive(self, state: State, thrust: Float[Array, ""], goal: float) -> tuple[State, Array]:
        position, speed = state
        speed = jnp.clip(speed + thrust - 0.0025 * jnp.cos(3 * position), -0.07, 0.07)
        position = jnp.clip(position + speed, -1.2, 0.6)
        speed = jnp.where((position <= -1.2) & (speed < 0), 0, speed)  # the wall stops it
        return jnp.stack([position, speed]), (position >= goal) & (speed >= self.goal_velocity)


@dataclass(frozen=True)
class MountainCarContinuous(MountainCar):
    max_episode_steps: int | None = 999

    action_space = _symmetric_box(1)  # type: ignore[assignment]

    def step(self, state: State, action: Float[Array, "1"], key: PRNGKeyArray) -> Transition:
        state, arrived = self._drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived


# By entry point, not by id, so that an id registered anew is never mistaken for one of these.
JAX_VERSIONS: dict[str, Any] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": CartPole,
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": Acrobot,
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": Pendulum,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": MountainCar,
    "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv": (
        MountainCarContinuous
    ),
}


def jax_version(source: EnvSource, env: Any) -> CompiledEnv | None:
    """Return the JAX version of a stock environment, if it has one that honours every argument."""
    if source.id is None or source.protocol:
        return None
    if isinstance(env.unwrapped, AsGymnasium):
        return None if "max_episode_steps" in source.args else env.unwrapped.compiled
    version, spec = JAX_VERSIONS.get(env.spec.entry_point), env.spec
    if version is None or spec.additional_wrappers:
        return None
    args = spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    known = {field.name for field in fields(version)}
    plain = all(isinstance(value, int | float | None) for value in args.values())
    return version(**args) if args.keys() <= known and plain else None
