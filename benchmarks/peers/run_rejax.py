"""Times rejax's PPO, compiled beforehand and with its evaluation turned off.

With `scored`, it gives each seed's final return instead.
"""

import json
import sys
import time

import jax
from rejax import PPO

settings = json.loads(sys.argv[1])
batch = settings["envs"] * settings["horizon"]
steps = -(-settings["steps"] // batch) * batch
algorithm = PPO.create(
    env=settings["env"],
    num_envs=settings["envs"],
    num_steps=settings["horizon"],
    num_minibatches=settings["minibatches"],
    num_epochs=settings["epochs"],
    learning_rate=3e-4,
    max_grad_norm=0.5,
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh"},
)

keys = jax.random.split(jax.random.PRNGKey(0), settings["seeds"])
if settings.get("scored"):
    _, (_, returns) = jax.jit(jax.vmap(algorithm.train))(keys)
    print(json.dumps(returns[:, -1].mean(-1).tolist()))
    sys.exit()

algorithm = algorithm.replace(eval_callback=lambda *_: ())
train, keys = (jax.vmap(algorithm.train), keys) if len(keys) > 1 else (algorithm.train, keys[0])
compiled = jax.jit(train).lower(keys).compile()
began = time.perf_counter()
jax.block_until_ready(compiled(keys))
print(json.dumps(settings["seeds"] * steps / (time.perf_counter() - began)))
