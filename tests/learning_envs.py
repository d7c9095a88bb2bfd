"""Small environments on which the right result of training is known."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import steadygrad as sg


class Steps(sg.CompiledEnv):
    """Observes its step number and pays a fixed reward, until it terminates or meets its limit."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, length=3, limit=None, reward=10.0):
        self.length, self.max_episode_steps, self.reward = length, limit, reward

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, self.reward, state[0] + 1 >= self.length


class OneState(Steps):
    def __init__(self):
        super().__init__(length=np.inf, limit=5, reward=1.0)

    def observe(self, state):
        return 0 * state


class Poisoned(Steps):
    """Goes wrong at step 30,000 of each environment, which is after a few chunks of updates."""

    def __init__(self, field):
        super().__init__(length=np.inf)
        self.field = field

    def observe(self, state):
        return jnp.where((state == 29_999) & (self.field == "observation"), jnp.nan, state)

    def step(self, state, action, key):
        bad = (state[0] == 29_999) & (self.field == "reward")
        return state + 1, jnp.where(bad, jnp.inf, 1.0), False


class MaskedMatch(sg.CompiledEnv):
    """Pays for naming the observed side. Option 2 is never legal, and would pay most."""

    observation_space, action_space = Dict({"side": Discrete(2)}), Discrete(3)
    max_episode_steps = 1

    def reset(self, key):
        return {"side": jax.random.randint(key, (), 0, 2)}

    def step(self, state, action, key):
        return state, (action == state["side"]) + 100.0 * (action == 2), True

    def action_mask(self, state):
        return jnp.array([True, True, False])


class OneStep(gym.Env):
    """Shows `see(side)` for a random side of 0 or 1, and pays `pay(side, action)`."""

    def __init__(self, observation_space, action_space, see, pay):
        self.observation_space, self.action_space = observation_space, action_space
        self.see, self.pay = see, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.see(self.side), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.see(self.side), self.pay(self.side, action), True, False, {}


def shifted():
    """Both spaces are Discrete(3, start=-1), and the answer is the negative of what is seen."""
    space = Discrete(3, start=-1)
    return OneStep(space, space, lambda side: 2 * side - 1, lambda side, a: a == 1 - 2 * side)


def seventy():
    """The three actions are best at 70, -2 and 3. Only the first has two finite bounds."""
    actions = Box(np.float32([0, -np.inf, 0]), np.float32([100, np.inf, np.inf]))
    return OneStep(
        Box(0, 1, (1,)),
        actions,
        lambda side: np.float32([side]),
        lambda side, a: -(((a - [70, -2, 3]) / [20, 1, 1]) ** 2).sum(),
    )


def scaled(centre=0.0, spread=1.0, prize=1.0, wage=0.0):
    """Match the side, whatever the scale. The second feature is constant."""
    return OneStep(
        Box(-np.inf, np.inf, (2,), np.float64),
        Discrete(2),
        lambda side: np.array([centre + spread * (2 * side - 1), 5.1]),
        lambda side, action: wage + prize * (action == side),
    )


def nested():
    """Every kind of space at once. Each of the four parts of the action earns up to 1."""
    observations = Dict(
        {"flags": Box(0, 1, (2,), bool), "inner": Tuple([Discrete(2), Box(0, 9, (), np.int64)])}
    )
    grid, push = MultiDiscrete([[2, 3]], start=[[0, 5]]), Box(-1, 1, (1, 2), np.float64)
    actions = Dict({"grid": grid, "rest": Tuple([MultiBinary(2), push, Discrete(2)])})

    def see(side):
        return {"inner": (side, np.array(3 * side)), "flags": np.array([side, True], bool)}

    def pay(side, action):
        bits, push, choice = action["rest"]
        hits = (action["grid"] == [[side, 7]]).mean(), (bits == [1, side]).mean(), choice == side
        return sum(hits) + 1 - np.abs(push - 0.5).mean()

    return OneStep(observations, actions, see, pay)


def picture(shape=(12, 12, 3)):
    """Match the side of the picture that is lit."""

    def see(side):
        image = np.zeros(shape, np.uint8)
        image[..., 6 * side : 6 * side + 6, :] = 255
        return image

    return OneStep(Box(0, 255, shape, np.uint8), Discrete(2), see, lambda side, a: a == side)


class ShortOrLong(gym.Env):
    """Lasts 1 step or 100 with equal chance, and pays 1 a step."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 1 if self.np_random.random() < 0.5 else 100
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(1, np.float32), 1.0, self.left == 0, False, {}


class Endless(ShortOrLong):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}
