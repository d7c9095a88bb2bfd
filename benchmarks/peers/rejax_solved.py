"""Seconds until rejax's PPO, with its authors' settings, solves a task. Scoring is not timed."""

import time

import jax
from rejax import PPO

# From configs/gymnax in keraJLi/rejax.
DISCRETE = {
    "agent_kwargs": {"activation": "tanh"},
    "num_envs": 5,
    "num_steps": 100,
    "num_epochs": 5,
    "num_minibatches": 5,
    "learning_rate": 7.5e-4,
    "max_grad_norm": 0.5,
}
TUNED = {
    "CartPole-v1": DISCRETE,
    "Acrobot-v1": DISCRETE | {"normalize_observations": True},
    "Pendulum-v1": {
        "agent_kwargs": {"activation": "swish"},
        "num_envs": 100,
        "num_steps": 100,
        "num_epochs": 10,
        "num_minibatches": 10,
        "learning_rate": 1e-3,
        "max_grad_norm": 10,
        "gamma": 0.995,
        "ent_coef": 0.0,
        "normalize_observations": True,
    },
}
BETWEEN_SCORES, MOST_STEPS = 10_000, 1_000_000


def seconds(env, seed, threshold, began):
    interval = {"total_timesteps": BETWEEN_SCORES, "eval_freq": BETWEEN_SCORES}
    scored = PPO.create(env=env, skip_initial_evaluation=True, **interval, **TUNED[env])
    algorithm, key = scored.replace(eval_callback=lambda *_: ()), jax.random.PRNGKey(seed)
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
    score = jax.jit(lambda state: scored.eval_callback(scored, state, key)[1].mean())
    # Weak types would make the second call of `train` compile again.
    start = jax.jit(lambda key: jax.tree.map(lambda x: x.astype(x.dtype), init(algorithm, key)))
    state = start(key)
    for _ in range(MOST_STEPS // BETWEEN_SCORES):
        state = jax.block_until_ready(train(state))
        paused = time.time()
        if score(state) >= threshold:
            return paused - began
        began += time.time() - paused
    return None


def init(algorithm, key):
    return jax.tree.map(jax.numpy.asarray, algorithm.init_state(key))
