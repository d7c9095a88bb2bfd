"""The Gymnasium ids of our own environments. Importing this module registers them."""

import gymnasium as gym

for _name in ("Bandit", "GaussianBandit", "Chain", "LQG"):
    gym.register(f"steadygrad/{_name}-v0", "steadygrad.envs.jax.exact:make", kwargs={"name": _name})
