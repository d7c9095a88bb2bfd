import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import steadygrad as sg
from steadygrad.commands.export import export
from steadygrad.spaces.layout import Layout
from steadygrad.spaces.task import Task

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("jax2onnx")

WITHOUT_JAX = """
import sys, numpy, onnxruntime
model, feed = onnxruntime.InferenceSession("policy.onnx"), numpy.load("feed.npz")
batch = model.run(None, dict(feed))
first = model.run(None, {name: array[:1] for name, array in feed.items()})
numpy.savez("actions.npz", *map(numpy.concatenate, zip(first, batch)))
assert not {"jax", "steadygrad"} & sys.modules.keys()
"""


class PoolingNetwork(eqx.Module):
    convolution: eqx.nn.Conv2d
    mlp: eqx.nn.MLP

    def __init__(self, shape, outputs, key):
        self.convolution = eqx.nn.Conv2d(shape[2], 4, 3, key=key)
        self.mlp = eqx.nn.MLP(100, outputs, 8, 1, jax.nn.silu, key=key)

    def __call__(self, image):
        features = self.convolution(image.transpose(2, 0, 1))
        return self.mlp(eqx.nn.MaxPool2d(2, 2)(features).ravel() / 9)


class CallbackNetwork(eqx.Module):
    linear: eqx.nn.Linear

    def __init__(self, shape, outputs, key):
        self.linear = eqx.nn.Linear(shape[0], outputs, key=key)

    def __call__(self, x):
        return self.linear(jax.pure_callback(np.sin, x, x, vmap_method="expand_dims"))


def task_of(observations, actions, masked=False):
    return Task(
        Layout.from_space(observations, "observation"), Layout.from_space(actions, "action"), masked
    )


VECTOR = Box(-3, 3, (4,))
NESTED = Dict(
    camera=Box(0, 255, (3, 12, 12), np.uint8),
    state=Tuple([Box(-1, 1, (2, 2), np.float64), Discrete(3, start=-1), MultiBinary(3)]),
    dials=MultiDiscrete([2, 3], start=[5, -2]),
    on=Box(0, 1, (), bool),
)
MIXED = Dict(
    pick=Discrete(3, start=-1),
    dials=MultiDiscrete([[2, 4], [3, 2]]),
    bits=MultiBinary(2),
    narrow=Box(0.1, 0.7, (2,), np.float64),
    count=Box(0, 5000, (2,), np.int32),
    rest=Tuple([Box(0, np.inf, ()), Box(-1, 1, (2,), np.float16), Box(0, 1, (2,), bool)]),
)
CASES = {
    "discrete": (VECTOR, Discrete(3, start=-1), {}),
    "far from zero": (Box(999, 1001, (3,), np.float64), Box(0, 100, (2,)), {"mean": 1000}),
    "linear": (Discrete(5), Box(-np.inf, np.inf, (1,)), {"hidden": ()}),
    "layer norm": (VECTOR, Box(-2, 2, (6,)), {"layer_norm": True, "activation": "gelu"}),
    "stacked frames": (
        Box(0, 255, (2, 36, 36, 3), np.uint8),
        Discrete(6),
        {"network": "cnn", "critic": "shared", "activation": "relu"},
    ),
    "nested and masked": (NESTED, MIXED, {"network": "cnn", "activation": "elu"}),
    "own network": (Box(0, 255, (12, 12, 3), np.uint8), VECTOR, {"network": PoolingNetwork}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_process_without_jax_gets_the_same_actions(case, untrained_run):
    observations, actions, changes = CASES[case]
    task = task_of(observations, actions, masked="masked" in case)
    run, network = untrained_run(task, **changes), PoolingNetwork if "own" in case else None
    result = export(run, out="policy.onnx", greedy=True, network=network)

    observations.seed(0)
    members = [task.observations.leaves(observations.sample()) for _ in range(20)]
    arrays = [np.stack(part) for part in zip(*members, strict=True)]
    mask = None
    if task.masked:
        mask = np.random.default_rng(0).random((20, task.actions.options)) < 0.5
        mask[:, task.actions.option_starts] = True
    names = [port.name for port in result.ports.inputs]
    np.savez("feed.npz", **dict(zip(names, [*arrays, mask], strict=False)))
    process = subprocess.run([sys.executable, "-c", WITHOUT_JAX], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")

    got = list(np.load("actions.npz").values())
    wanted = sg.load(run, network).act(task.observations.nest(arrays), greedy=True, mask=mask)
    for part, ours, theirs in zip(
        task.actions.parts, task.actions.leaves(wanted), got, strict=True
    ):
        assert theirs.dtype == part.dtype
        span = np.nan_to_num(part.high[0] - part.low[0], posinf=1)
        tolerance = 1e-3 if part.dtype == "float16" else 1e-5 * span
        ours = np.concatenate([ours[:1], ours])
        np.testing.assert_allclose(theirs.astype(float), ours, rtol=0, atol=tolerance)
    assert all(actions.contains(action) for action in task.actions.join_each(got))


def test_a_sampling_model_draws_from_the_policys_distribution(untrained_run):
    actions = Tuple([Discrete(4), Box(-np.inf, np.inf, (1,)), Box(0.1, 0.7, (1,), np.float64)])
    run = untrained_run(task_of(VECTOR, actions, masked=True))
    export(run, out="new/policy.onnx")
    onnxruntime.set_seed(1)
    model, rows = onnxruntime.InferenceSession("new/policy.onnx"), 40_000
    observation = np.ones((rows, 4), np.float32)
    mask = np.tile([True, True, False, True], (rows, 1))
    feed = {"observation": observation, "action_mask": mask}
    choice, free, narrow = model.run(["action.0", "action.1", "action.2"], feed)

    policy, errors = sg.load(run), 5 / np.sqrt(rows)
    shares = np.bincount(choice) / rows
    assert shares[2] == 0
    assert shares == pytest.approx(policy.probabilities(observation[0], mask[0]), abs=errors / 2)
    mean, std = policy.act(observation[0], True, mask[0])[1], np.exp(policy.agent.actor.log_std)[0]
    assert [free.mean(), free.std()] == pytest.approx([mean[0], std], abs=errors * std)
    assert 0.1 <= narrow.min() < 0.1 + 1e-7 and 0.7 - 1e-7 < narrow.max() <= 0.7
    assert not np.array_equal(model.run(None, feed)[0], choice)

    about = json.loads(model.get_modelmeta().custom_metadata_map["steadygrad"])
    assert [port["name"] for port in about["inputs"]] == [x.name for x in model.get_inputs()]
    assert about["greedy"] is False and about["outputs"][1]["path"] == [1]


@pytest.mark.parametrize("actions", [Discrete(5), Box(-1, 1, (2,))], ids=str)
def test_a_model_that_acts_otherwise_is_not_written(actions, untrained_run, monkeypatch):
    from steadygrad.commands.export import onnx_graph

    def forgetting_the_normaliser(agent, greedy, convert=onnx_graph.to_onnx):
        normalizers = agent.normalizers._replace(observations=None)
        return convert(agent._replace(normalizers=normalizers), greedy)

    monkeypatch.setattr(onnx_graph, "to_onnx", forgetting_the_normaliser)
    with pytest.raises(sg.RunError, match="failed its check"):
        export(untrained_run(task_of(VECTOR, actions)), out="policy.onnx")
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_network_that_cannot_be_converted_leaves_the_old_file(untrained_run):
    run = untrained_run(task_of(VECTOR, Discrete(2)), network=CallbackNetwork)
    Path("policy.onnx").write_text("old")
    with pytest.raises(sg.RunError, match="cannot be converted"):
        export(run, out="policy.onnx", network=CallbackNetwork)
    assert Path("policy.onnx").read_text() == "old"


@pytest.mark.slow
def test_training_and_acting_work_after_an_export(untrained_run):
    run = untrained_run("CartPole-v1")
    before = sg.load(run).probabilities(np.ones(4))
    export(run, out="first.onnx")
    assert jnp.cumsum(jnp.ones(2), 0).tolist() == [1, 2]
    assert np.array_equal(sg.load(run).probabilities(np.ones(4)), before)

    trained = sg.train("CartPole-v1", "a2c:hidden=16", steps=1000, out="trained")
    assert "observation" in str(export("trained", out="second.onnx", greedy=True))
    rows = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("second.onnx").run(None, {"observation": rows})
    assert np.array_equal(actions, trained.policy.act(rows, greedy=True))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (None, "--out FILE.onnx"),
        ("policy.pt", "must be FILE.onnx"),
        ("folder.onnx", "is a folder"),
        ("file/policy.onnx", "not a folder"),
    ],
)
def test_a_bad_destination_is_refused_first(out, message):
    Path("folder.onnx").mkdir()
    Path("file").touch()
    with pytest.raises(sg.InputError, match=message):
        export("no such run", out=out)


def test_a_missing_extra_is_named(untrained_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(sg.InputError, match="needs the onnx extra"):
        export(untrained_run("CartPole-v1"), out="policy.onnx")
