"""rejax's PPO, with the settings that speed.py gives steadygrad."""

import time

import jax
from rejax import PPO


def matched_ppo(env, steps, envs, horizon, minibatches, epochs):
    steps += -steps % (envs * horizon)  # whole batches, as in steadygrad
    return PPO.create(
        env=env,
        num_envs=envs,
        num_steps=horizon,
        num_minibatches=minibatches,
        num_epochs=epochs,
        learning_rate=3e-4,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        agent_kwargs={"activation": "tanh"},
    )


def steps_per_second(seeds, **settings):
    """Time training alone: compiled beforehand, and with evaluation turned off."""
    ppo = matched_ppo(**settings).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    train, keys = (jax.vmap(ppo.train), keys) if seeds > 1 else (ppo.train, keys[0])
    compiled = jax.jit(train).lower(keys).compile()
    began = time.perf_counter()
    jax.block_until_ready(compiled(keys))
    return seeds * ppo.total_timesteps / (time.perf_counter() - began)


def sweep(rates, seeds, **settings):
    """Steps a second of every learning rate on every seed, in one `jit`."""
    ppo = matched_ppo(**settings).replace(eval_callback=lambda *_: ())

    def train(lr, key):
        return ppo.replace(learning_rate=lr).train(key)[0].actor_ts.params

    inputs = jax.numpy.geomspace(1e-5, 1e-1, rates), jax.random.split(jax.random.PRNGKey(0), seeds)
    compiled = jax.jit(jax.vmap(jax.vmap(train, (None, 0)), (0, None))).lower(*inputs).compile()
    began = time.perf_counter()
    jax.block_until_ready(compiled(*inputs))
    return rates * seeds * ppo.total_timesteps / (time.perf_counter() - began)


def scores(seeds, **settings):
    """The mean return of each seed's final policy."""
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    _, (_, returns) = jax.jit(jax.vmap(matched_ppo(**settings).train))(keys)
    return returns[:, -1].mean(-1).tolist()
