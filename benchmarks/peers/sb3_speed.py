"""Steps a second of Stable-Baselines3, sb3-contrib or SBX, after one batch to warm up."""

import importlib
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_atari_env


def with_an_mlp(library, algorithm, vector, env, steps, envs, horizon, minibatches, epochs):
    torch.set_num_threads(1)  # faster than two on networks this small
    vector_env = getattr(vec_env, vector)([lambda: make(env)] * envs)
    settings = {"n_epochs": epochs, "learning_rate": 3e-4}
    if algorithm == "TRPO":
        settings = {"n_critic_updates": epochs, "cg_max_steps": 10, "target_kl": 0.015}
    settings |= {"n_steps": horizon, "batch_size": envs * horizon // minibatches}
    model = getattr(importlib.import_module(library), algorithm)
    return steps_per_second(model("MlpPolicy", vector_env, **settings), steps)


def on_atari(vector, env, steps, envs, horizon, minibatches, epochs):
    # Its wrapper skips the frames, so the emulator must not.
    games = make_atari_env(
        f"ale_py:{env}", envs, env_kwargs={"frameskip": 1}, vec_env_cls=getattr(vec_env, vector)
    )
    settings = {"n_steps": horizon, "batch_size": envs * horizon // minibatches, "n_epochs": epochs}
    return steps_per_second(PPO("CnnPolicy", vec_env.VecFrameStack(games, 4), **settings), steps)


def make(env):
    module, own, name = env.partition(".py:")
    return (
        getattr(importlib.import_module(module.replace("/", ".")), name)() if own else gym.make(env)
    )


def steps_per_second(model, steps):
    model.learn(1)
    began = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - began
    model.env.close()
    return model.num_timesteps / seconds
