"""32 learning rates × 4 seeds of PPO, in one `jit`."""

import jax
import jax.numpy as jnp

import steadygrad as sg

algorithm = sg.algorithm("CartPole-v1", "ppo:envs=4,horizon=128,epochs=4", steps=20_000)
rates, keys = jnp.geomspace(1e-5, 1e-1, 32), jax.random.split(jax.random.key(0), 4)


def train(lr: jax.Array, key: jax.Array) -> jax.Array:
    ours = algorithm.replace(lr=lr)
    _, metrics = jax.lax.scan(
        lambda state, _: ours.step(state), ours.init(key), length=ours.updates
    )
    return jnp.nanmean(metrics["return"][-8:])


returns = jax.jit(jax.vmap(jax.vmap(train, (None, 0)), (0, None)))(rates, keys).mean(1)
print(f"The best rate is {rates[returns.argmax()]:.2g}, with a return of {returns.max():.0f}.")
