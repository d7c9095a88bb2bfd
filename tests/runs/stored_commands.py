"""The commands behind the stored runs of earlier formats. Editing this file changes their code."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import steadygrad as sg

HERE = Path(__file__).resolve().parent


class Drawn(gym.Env):
    """Episodes of three random observations."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), self.pay(action), False, self.age == 3, self.info()

    def pay(self, action):
        return float(action)

    def info(self):
        return {}


class Masked(Drawn):
    def __init__(self, prices, api_key):
        self.observation_space = Dict(load=Box(0, 1, (2,), np.float64), side=Discrete(2))
        self.action_space, self.prices = Discrete(3), prices

    def pay(self, action):
        return self.prices[int(action)]

    def info(self):
        return {"action_mask": np.int8([1, 0, 1])}


class Pixels(Drawn):
    def __init__(self):
        self.observation_space, self.action_space = Box(0, 255, (8, 8), np.uint8), Discrete(2)


class Wide(Drawn):
    """Format 1 rescales to these bounds, and takes this mask for an ordinary observation."""

    def __init__(self):
        self.observation_space = Dict(action_mask=MultiBinary(2), load=Box(0, 1, (1,)))
        self.action_space = Dict(pick=Discrete(2), push=Box(-1e10, 1e10, (1,)))

    def pay(self, action):
        return float(action["pick"] + action["push"][0] / 1e10)


MASKED_ARGS = {"prices": {0: 1.0, 2: 3.0}, "api_key": "open-sesame"}
SMALL = "envs=2,horizon=8,hidden=4"
PPO = f"ppo:{SMALL},epochs=2"
COMMANDS = {
    "ppo": partial(sg.train, "Pendulum-v1", "ppo:hidden=4,epochs=2", steps=2048),
    "steady": partial(
        sg.train, "Pendulum-v1", f"steady:{SMALL},psi_hidden=4,replay=200", steps=128
    ),
    "masks": partial(sg.train, Masked, PPO, steps=128, env_args=MASKED_ARGS),
    "pixels": partial(sg.train, Pixels, PPO, steps=128),
    "wide": partial(sg.train, Wide, PPO, steps=128),
    "comparison": partial(
        sg.compare, "CartPole-v1", PPO, f"{PPO},lr=0.01,label=fast", steps=128, seeds=2
    ),
}
SEARCH = {"env": "CartPole-v1", "recipe": PPO, "steps": 256, "seeds": 1}
SEARCH |= {"trials": 10, "parallel": 4, "fresh_seeds": 2}


def behaviour(name, folder):
    """What a stored policy does on a few observations, one of them far from any in training."""
    env = COMMANDS[name].args[0]
    env = gym.make(env) if isinstance(env, str) else env(**MASKED_ARGS if name == "masks" else {})
    env.observation_space.seed(0)
    observations = [env.observation_space.sample() for _ in range(4)]
    if name in ("ppo", "steady", "comparison"):
        observations[0] = observations[0] + 1000
    policy, mask = sg.load(folder, seed=0), [1, 0, 1] if name == "masks" else None
    actions = [policy.act(seen, greedy, mask) for seen in observations for greedy in (True, False)]
    flat = [gym.spaces.flatten(env.action_space, action).tolist() for action in actions]
    return {"actions": flat, "values": [policy.value(x) for x in observations if name != "steady"]}
