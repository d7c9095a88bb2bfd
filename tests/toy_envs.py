"""Tiny environments whose right answers are known."""

import os
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Counter(gym.Env):
    """Observes its step number through one reused array, and pays that number."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, length=3, truncate=False):
        self.length, self.truncate = length, truncate
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, self.info()

    def step(self, action):
        self.count += 1
        over = bool(self.count[0] >= self.length)
        flags = (False, over) if self.truncate else (over, False)
        return self.count, float(self.count[0]), *flags, self.info()

    def info(self):
        return {}


class MaskedCounter(Counter):
    """Allows only the action that equals its step number, and none once it has ended."""

    action_space = Discrete(1400)

    def legal(self):
        return (np.arange(1400) == self.count[0]) & (self.count[0] < self.length)

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


class MaskInInfo(MaskedCounter):
    def info(self):
        return {"action_mask": self.legal().astype(np.int8)}


class MaskByMethod(MaskedCounter):
    def action_masks(self):
        return self.legal().tolist()


class Echo(gym.Env):
    """Observes its last action, which must belong to the space."""

    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.action_space.seed(0)
        return self.action_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0, False, False, {}


class Faulty(Counter):
    """In the environment that is seeded with 1, the second step is whatever `fault` makes of it."""

    def __init__(self, fault):
        super().__init__(length=10)
        self.fault = fault

    def step(self, action):
        outcome = super().step(action)
        if self.np_random_seed != 1 or self.count[0] != 2:
            return outcome
        fields = dict(
            zip(["obs", "reward", "terminated", "truncated", "info"], outcome, strict=True)
        )
        return tuple((fields | self.fault()).values())


class Slow(Counter):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


class Witness(gym.Env):
    """Prints, and observes its process id and whether JAX is loaded there."""

    observation_space = Box(0, np.inf, (2,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([os.getpid(), "jax" in sys.modules]), {}

    def step(self, action):
        print("a word from the environment")
        return self.reset()[0], 0.0, False, False, {}


WORLD = {}


class Client(Counter):
    """Of a simulator with one world for each process, whose episodes last five steps."""

    def reset(self, *, seed=None, options=None):
        WORLD["age"] = 0
        return super().reset(seed=seed)

    def step(self, action):
        WORLD["age"] += 1
        return self.count, 1.0, False, WORLD["age"] >= 5, {}


class Drawing(Counter):
    """Pays whatever `draw` gives."""

    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.draw(), *rest


class Licensed(Counter):
    """Of a simulator that allows one instance."""

    def __init__(self):
        if WORLD.setdefault("holder", self) is not self:
            raise RuntimeError("the licence is in use")
        super().__init__()

    def close(self):
        WORLD.pop("holder", None)
