"""Environments whose info, and whose held-out returns, are known exactly."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import steadygrad as sg


class Shop(gym.Env):
    """An episode of n steps costs 1, 2, …, n, and is a success if n is even."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, bonus=0.0, good=1, fails_at=None):
        self.bonus, self.good, self.fails_at, self.info = bonus, good, fails_at, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, int(self.np_random.integers(2, 7))
        self.info.clear()  # one dict for every step, as some environments keep
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.age += 1
        if self.age == self.fails_at:
            raise KeyError("no such day")
        ended = self.age == self.length
        self.info |= {"cost": float(self.age), "parts": {"fee": 0.5}, "name": "shop"}
        if ended:
            self.info["is_success"] = self.length % 2 == 0
        reward = self.bonus * ended + (action == self.good) / self.length
        return np.float32([self.age]), reward, ended, False, dict(self.info)


class CompiledShop(sg.CompiledEnv):
    observation_space, action_space = Shop.observation_space, Shop.action_space

    def __init__(self, bonus=0.0, good=1):
        self.bonus, self.good = bonus, good

    def reset(self, key):
        return jnp.int32(0), jax.random.randint(key, (), 2, 7)

    def observe(self, state):
        return jnp.float32(state[0])[None]

    def step(self, state, action, key):
        age, length = state[0] + 1, state[1]
        info = {"cost": age, "parts": {"fee": 0.5}, "is_success": length % 2 == 0}
        reward = self.bonus * (age == length) + (action == self.good) / length
        return (age, length), reward, age == length, info


class SharedData(Shop):
    """The class keeps the latest instance's data."""

    def __init__(self, bonus=0.0):
        super().__init__()
        type(self).shared_bonus = bonus

    def step(self, action):
        self.bonus = self.shared_bonus
        return super().step(action)
