"""A home battery that buys and sells power by the hour, with a data split and a cost breakdown."""

import gymnasium as gym
import numpy as np

HOURS, CAPACITY, POWER = 24, 10.0, 3.0  # kWh and kW
EFFICIENCY, WEAR = 0.95, 0.01  # each way; per kWh moved


def prices(days):
    """Made-up prices per kWh: a peak in the morning and one in the evening, of changing heights."""
    rng, hour = np.random.default_rng(2024), np.arange(HOURS)
    peaks = np.exp(-(((hour - np.array([[8], [19]])) / 2) ** 2))
    return 0.1 + rng.uniform(0, 0.4, (days, 2)) @ peaks + rng.normal(0, 0.01, (days, HOURS))


SPLITS = dict(zip(("train", "test"), np.split(prices(400), [300]), strict=True))


class Battery(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))  # hour, charge, price
    action_space = gym.spaces.Box(-1, 1, (1,))  # from selling to buying at full power

    def __init__(self, split="train"):
        self.days = SPLITS[split]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.days[self.np_random.integers(len(self.days))]
        self.hour, self.charge, self.profit = 0, 0.0, 0.0
        return self.observe(), {}

    def step(self, action):
        moved = min(max(float(action[0]) * POWER, -self.charge), CAPACITY - self.charge)
        metered = moved / EFFICIENCY if moved > 0 else moved * EFFICIENCY
        energy, wear = metered * float(self.prices[self.hour]), WEAR * abs(moved)
        self.hour, self.charge = self.hour + 1, self.charge + moved
        self.profit -= energy + wear
        info = {"energy_cost": energy, "wear_cost": wear, "is_success": self.profit > 2}
        return self.observe(), -(energy + wear), self.hour == HOURS, False, info

    def observe(self):
        return np.array([self.hour, self.charge, self.prices[self.hour % HOURS]], np.float32)


def night_rule(observation):
    """Buy at night, and sell in the evening."""
    hour = observation[0]
    return 1.0 if hour < 4 else -1.0 if 18 <= hour < 22 else 0.0
