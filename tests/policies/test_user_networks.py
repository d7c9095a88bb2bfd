"""Networks in Equinox, Flax NNX and Flax Linen all work alike."""

import re
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from support import TESTS, files_of

import steadygrad as sg
from steadygrad.policies.observations import Inputs
from steadygrad.policies.user_networks import UserNetwork
from steadygrad.storage.trees import named_arrays

PAGE = (TESTS.parent / "docs" / "own-network.md").read_text()
EXAMPLES = {text.split()[1]: text for text in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)}
INPUTS = Inputs(jnp.linspace(-1, 1, 12).reshape(3, 4), ())


def build(factory, inputs=INPUTS):
    return UserNetwork(factory, inputs, 2, jax.random.key(0))


class Scale(nnx.Module):
    def __init__(self):
        self.factor = jnp.full(4, 0.5)

    def __call__(self, x):
        return self.factor * x


def nnx_network(shape, outputs, key, dropout=False, batch_norm=False):
    rngs = nnx.Rngs(key)
    return nnx.Sequential(
        Scale(),
        nnx.Linear(shape[0], 8, kernel_init=nnx.initializers.orthogonal(), rngs=rngs),
        nnx.BatchNorm(8, use_running_average=not batch_norm, rngs=rngs),
        nnx.Dropout(0.5, deterministic=not dropout, rngs=rngs),
        lambda x: jnp.tanh(x),
        nnx.Linear(8, outputs, rngs=rngs),
    )


def linen_network(shape, outputs, key, dropout=False, batch_norm=False):
    return nn.Sequential(
        [
            nn.Dense(8, kernel_init=nn.initializers.orthogonal()),
            nn.BatchNorm(use_running_average=not batch_norm),
            nn.Dropout(0.5, deterministic=not dropout),
            lambda x: jnp.tanh(x),
            nn.Dense(outputs),
        ]
    )


FLAX = pytest.mark.parametrize("factory", [nnx_network, linen_network])


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("equinox_net.py", "module.layers.0.weight"),
        ("nnx_net.py", "module.params.layers.0.kernel"),
        ("linen_net.py", "module.params.layers_0.kernel"),
    ],
)
def test_the_manuals_examples_work_and_keep_their_stored_names(file, name):
    exec(EXAMPLES[file], names := {})
    network = build(names["network"])
    assert network(INPUTS).shape == (3, 2) and name in named_arrays(network)


@FLAX
@pytest.mark.slow
def test_a_flax_network_trains_resumes_loads_is_measured_and_exports(factory):
    recipe = sg.Recipe("a2c", network=factory, envs=4, horizon=8, shared_trunk=True)

    def train(out, **options):
        return sg.train("CartPole-v1", recipe, steps=40_000, eval_episodes=0, out=out, **options)

    stopped = train("run", callback=lambda _: sg.STOP)
    assert stopped.status == "unfinished"
    before = named_arrays(stopped.policy.agent.actor.network)
    assert files_of(train("run")) == files_of(train("unbroken"))

    policy = sg.load("run", factory)
    after = named_arrays(policy.agent.actor.network)
    changed = {name for name in after if not np.array_equal(before[name], after[name])}
    assert changed == {name for name in after if ".params." in name} != set(after)

    reading = sg.variance("run", sg.Recipe("reinforce", network=factory), batches=16, split=0)
    assert reading.rows[0]["variance"] > 0

    onnxruntime = pytest.importorskip("onnxruntime")
    sg.export("run", out="policy.onnx", greedy=True, network=factory)
    rows = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": rows})
    assert np.array_equal(actions, policy.act(rows, greedy=True))


@FLAX
@pytest.mark.parametrize("layer", ["dropout", "batch_norm"])
def test_layers_in_training_mode_are_refused(factory, layer):
    recipe = sg.Recipe("ppo", network=lambda *arguments: factory(*arguments, **{layer: True}))
    with pytest.raises(sg.InputError, match=r"^The network changes its own state or draws"):
        sg.train("CartPole-v1", recipe, steps=1)
    assert not Path("runs").exists()


def with_a_counter(shape, outputs, key):
    module = nnx.Linear(shape[0], outputs, rngs=nnx.Rngs(key))
    module.count = nnx.Variable(jnp.zeros((), int))
    return module


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda *_: jnp.tanh, "no weights"),
        (lambda *_: nn.Sequential([nn.tanh]), "no weights"),
        (lambda *_: nn.Dense(3), r"shape \(3,\), and must be \(2,\)"),
        (with_a_counter, "count must be an array of floats"),
    ],
)
def test_an_unusable_module_is_refused(factory, message):
    with pytest.raises(sg.InputError, match=message):
        build(factory)


@pytest.mark.parametrize(("features", "shape"), [(0, (5, 6, 1)), (4, (34,))])
def test_only_a_lone_image_keeps_its_shape(features, shape):
    def factory(input_shape, outputs, key):
        assert input_shape == shape
        return eqx.Partial(lambda scale, x: scale * x.max(), jnp.ones(outputs))

    inputs = Inputs(jnp.zeros((3, features)), (jnp.full((3, 5, 6, 1), 255, jnp.uint8),))
    assert np.array_equal(build(factory, inputs)(inputs), np.ones((3, 2)))


def test_an_equinox_network_does_not_import_flax():
    script = f"""{EXAMPLES["equinox_net.py"]}
import sys, jax, numpy
from steadygrad.policies.user_networks import Inputs, UserNetwork
UserNetwork(network, Inputs(numpy.ones((1, 4)), ()), 2, jax.random.key(0))
assert "flax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
