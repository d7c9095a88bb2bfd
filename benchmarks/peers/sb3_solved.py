"""Seconds until the PPO of Stable-Baselines3 or SBX, with the zoo's settings, solves a task."""

import importlib
import time

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

EPISODES = 20
# Environments, budget and settings, from hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo.
TUNED = {
    "CartPole-v1": (
        8,
        100_000,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "Acrobot-v1": (16, 1_000_000, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}),
    "Pendulum-v1": (
        4,
        100_000,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3}
        | {"use_sde": True, "sde_sample_freq": 4},
    ),
    "LunarLander-v3": (
        16,
        1_000_000,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
}


class UntilSolved(BaseCallback):
    def __init__(self, threshold, deadline):
        super().__init__()
        self.threshold, self.deadline, self.solved = threshold, deadline, False

    def _on_step(self):
        if self.locals["dones"].any():
            returns = [episode["r"] for episode in self.model.ep_info_buffer][-EPISODES:]
            self.solved = len(returns) == EPISODES and np.mean(returns) >= self.threshold
        return not self.solved and time.time() < self.deadline


def seconds(library, env, seed, threshold, began, timeout):
    torch.set_num_threads(1)  # faster than two on networks this small
    num_envs, budget, settings = TUNED[env]
    envs = make_vec_env(env, num_envs, seed=seed)
    envs = VecNormalize(envs) if env == "Acrobot-v1" else envs
    model = importlib.import_module(library).PPO("MlpPolicy", envs, seed=seed, **settings)
    model.learn(budget, callback := UntilSolved(threshold, began + timeout))
    return time.time() - began if callback.solved else None
