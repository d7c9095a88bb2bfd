"""Trains SBX's PPO with the settings that RL Baselines3 Zoo tuned for a task, and scores it."""

import flax.linen as nn
from sbx import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

# From hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo.
TUNED = {
    "HalfCheetah-v5": {
        "batch_size": 64,
        "gamma": 0.98,
        "learning_rate": 2.0633e-05,
        "ent_coef": 0.000401762,
        "clip_range": 0.1,
        "n_epochs": 20,
        "gae_lambda": 0.92,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
    },
    "Hopper-v5": {
        "batch_size": 32,
        "gamma": 0.999,
        "learning_rate": 9.80828e-05,
        "ent_coef": 0.00229519,
        "clip_range": 0.2,
        "n_epochs": 5,
        "gae_lambda": 0.99,
        "max_grad_norm": 0.7,
        "vf_coef": 0.835671,
    },
}
NETWORK = {"log_std_init": -2, "activation_fn": nn.relu, "net_arch": [256, 256]}


def scores(env, seed, steps, episodes):
    tuned = TUNED[env]
    envs = VecNormalize(make_vec_env(env, seed=seed), gamma=tuned["gamma"])
    model = PPO("MlpPolicy", envs, n_steps=512, policy_kwargs=NETWORK, seed=seed, **tuned)
    model.learn(steps)
    envs.training = False
    return {
        name: float(evaluate_policy(model, envs, episodes, deterministic=greedy)[0])
        for name, greedy in (("sampled", False), ("greedy", True))
    }
