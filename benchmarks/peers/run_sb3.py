"""Times Stable-Baselines3, sb3-contrib or SBX, after one batch to warm up and compile."""

import importlib
import json
import sys
import time

import busy_env
import gymnasium as gym


def make(name):
    return getattr(busy_env, name.partition(":")[2])() if ":" in name else gym.make(name)


def print_rate(model, steps):
    model.learn(1)
    began = time.perf_counter()
    model.learn(steps)
    print(json.dumps(model.num_timesteps / (time.perf_counter() - began)))
    model.env.close()


def main(library, algorithm, vector, env, steps, envs, horizon, minibatches, epochs):
    import torch
    from stable_baselines3.common import vec_env

    torch.set_num_threads(1)  # faster than two on networks this small
    copies = getattr(vec_env, vector)([lambda: make(env)] * envs)
    passes = {"n_epochs": epochs, "learning_rate": 3e-4}
    if algorithm == "TRPO":
        passes = {"n_critic_updates": epochs, "cg_max_steps": 10, "target_kl": 0.015}
    model = getattr(importlib.import_module(library), algorithm)(
        "MlpPolicy", copies, n_steps=horizon, batch_size=envs * horizon // minibatches, **passes
    )
    print_rate(model, steps)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
