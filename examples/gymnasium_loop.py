"""PPO on rollouts from a hand-written Gymnasium loop."""

import gymnasium as gym
import jax
import numpy as np

import steadygrad as sg

ENVS, HORIZON = 8, 64
algorithm = sg.algorithm("CartPole-v1", f"ppo:envs={ENVS},horizon={HORIZON}", steps=20_000)
state, key = algorithm.init(jax.random.key(0)), jax.random.key(1)
act = jax.jit(algorithm.act)
update = jax.jit(lambda state, *steps: algorithm.update(state, algorithm.rollout(state, *steps)))

envs = [gym.make("CartPole-v1") for _ in range(ENVS)]
observations = np.array([env.reset(seed=index)[0] for index, env in enumerate(envs)])
for _ in range(algorithm.updates):
    steps = []
    for _ in range(HORIZON):
        key, subkey = jax.random.split(key)
        actions, samples, _ = act(state, observations, subkey)
        outcomes = [env.step(a)[:4] for env, a in zip(envs, actions.tolist(), strict=True)]
        following, rewards, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        steps.append((observations, samples, rewards, terminated, truncated, following))
        observations = following.copy()
        for index in np.flatnonzero(terminated | truncated):
            observations[index] = envs[index].reset()[0]
    state, metrics = update(state, *jax.tree.map(lambda *rows: np.stack(rows), *steps))

policy = algorithm.policy(state)
print(f"{metrics['episodes']} episodes ended in the last batch, with {metrics['return']:.0f}.")
