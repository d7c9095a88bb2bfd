"""Classic tasks whose velocities are hidden, so that a policy must remember."""

import gymnasium as gym
import numpy as np

from steadygrad.envs.jax import classic


class CartPole(classic.CartPole):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def observe(self, state):
        return super().observe(state)[::2]


class Pendulum(classic.Pendulum):
    observation_space = gym.spaces.Box(-1, 1, (2,))

    def observe(self, state):
        return super().observe(state)[:2]
