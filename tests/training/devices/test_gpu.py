"""A GPU learns what the CPU does, apart from rounding. Without a GPU, these tests are skipped."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

pytestmark = pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU")

# Adam would turn the rounding of a gradient near 0 into a whole step.
SGD = "optimizer=sgd"


def trained(platform, env, recipe, *options):
    """Each seed's weights, as one vector."""
    out = Path(f"{platform}-{len(list(Path().iterdir()))}")
    settings = {"JAX_PLATFORMS": platform, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = sys.executable, "-m", "steadygrad", "train", env, recipe, *options, "--out", out
    subprocess.run(command, env=os.environ | settings, check=True)
    policies = map(load_file, sorted(out.glob("*/policy.safetensors")))
    return np.array(
        [np.concatenate([p[k].ravel() for k in sorted(p) if "network" in k]) for p in policies]
    )


@pytest.mark.parametrize(
    ("env", "recipe", "rate", "options"),
    [
        ("CartPole-v1", f"ppo:{SGD},horizon=32,epochs=2", "lr", "--steps 1024 --seeds 3"),
        ("CartPole-v1", f"reinforce:{SGD},baseline=value", "lr", "--episodes 4 --seeds 3"),
        ("Pendulum-v1", f"trpo:{SGD},horizon=64", "target_kl", "--steps 1024 --seeds 2"),
        ("Pendulum-v1", f"stein-ppo:{SGD},horizon=32,epochs=2", "lr", "--steps 1024"),
        ("CartPole-v1", f"a2c:{SGD}", "lr", "--steps 256 --backend gymnasium"),
        ("ALE/Breakout-v5", f"ppo:{SGD},horizon=64,epochs=1", "lr", "--steps 512"),
    ],
)
def test_both_take_the_same_steps(env, recipe, rate, options):
    gpu = trained("cuda", env, f"{recipe},{rate}=0.01", *options.split())
    cpu = trained("cpu", env, f"{recipe},{rate}=0.01", *options.split())
    shorter_steps = trained("cpu", env, f"{recipe},{rate}=0.005", *options.split())
    error, control = (np.linalg.norm(other - cpu, axis=1) for other in (gpu, shorter_steps))
    print(f"{env} {recipe}: {(error / control).max():.2g} of the control's distance")
    assert (error < 0.05 * control).all()
