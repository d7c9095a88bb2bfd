"""Pure-Python environments that compute, without sleeping, for a set time each step."""

import time

import gymnasium as gym
import numpy as np


class Busy(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (8,))
    action_space = gym.spaces.Discrete(4)
    seconds = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.state = 0, self.np_random.uniform(-1, 1, 8).astype(np.float32)
        return self.state, {}

    def step(self, action):
        # Processor time, not the clock's: time spent waiting for a core must not count as work.
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        self.age += 1
        return self.state, float(self.state[action]), self.age == 200, False, {}


class Quick(Busy):
    seconds = 20e-6


class Reporting(Quick):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"a": 0.1, "b": 0.2, "c": self.age, "d": True, "e": outcome[1]}


class Slow(Busy):
    seconds = 2e-3
