"""An agent as an ONNX model.

jax2onnx converts `Agent.decide`. Nodes are added around that for what `Policy` does in NumPy:
casting from and to the spaces' dtypes, which may have 64 bits, and drawing the noise.
"""

import json
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx_ir as ir
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array
from onnx_ir.passes import common as passes

from steadygrad.commands.export.onnx_ports import BATCH, Ports
from steadygrad.errors import RunError
from steadygrad.policies.agent import Agent
from steadygrad.policies.memory import blank_memory
from steadygrad.policies.user_networks import FlaxModule
from steadygrad.spaces.parts import Part
from steadygrad.spaces.task import Task
from steadygrad.user_code.loading import headline

OPSET = 21
NOISE = "noise"  # the name of a sampling model's random numbers, which are internal


def to_onnx(agent: Agent, greedy: bool) -> bytes:
    """The contents of the .onnx file."""
    task, model = agent.actor.task, _convert(agent, greedy)
    graph, ports, nodes = model.graph, Ports.from_task(task, agent.memory_size), _Nodes(model.graph)

    inputs = [ir.val(port.name, _type(port.dtype), ir.Shape(port.shape)) for port in ports.inputs]
    shifted = list(inputs)
    for index, origin in enumerate(agent.normalizers.origins or ()):
        if origin is not None:  # as `observations.from_origins`
            as_float64 = nodes.cast(inputs[index], ir.DataType.DOUBLE)
            shifted[index] = nodes("Sub", as_float64, np.asarray(origin, np.float64))
    cast = [nodes.cast(raw, old.dtype) for raw, old in zip(shifted, graph.inputs, strict=False)]
    if not greedy:
        cast.append(_draw_noise(nodes, task, inputs[0]))
    ir.convenience.replace_all_uses_with(list(graph.inputs), cast)
    graph.inputs[:] = inputs

    for index, part in enumerate(task.actions.parts):
        graph.outputs[index] = _restore(nodes, part, graph.outputs[index])
    for output, port in zip(graph.outputs, ports.outputs, strict=True):
        output.name, output.dtype, output.shape = port.name, _type(port.dtype), ir.Shape(port.shape)

    model.producer_name, model.producer_version = "steadygrad", version("steadygrad")
    model.metadata_props["steadygrad"] = json.dumps({"greedy": greedy, **asdict(ports)})
    for cleanup in (passes.TopologicalSortPass, passes.RemoveUnusedNodesPass, passes.NameFixPass):
        cleanup()(model)
    return ir.to_proto(model).SerializeToString()


def _convert(agent: Agent, greedy: bool) -> ir.Model:
    """The model of `Agent.decide` alone: from observation, mask, memory and noise to the action."""
    agent = jax.tree.map(_without_flax, agent, is_leaf=lambda x: isinstance(x, FlaxModule))
    task = agent.actor.task
    noise = None if greedy else np.zeros((1, task.noise_size), np.float32)
    seen = task.blank_observation(1), task.blank_mask(1), blank_memory(agent.memory_size, 1)
    examples, nesting = jax.tree.flatten((*seen, noise))

    def decide(*arrays: Array) -> tuple[Array, ...]:
        observation, mask, memory, noise = jax.tree.unflatten(nesting, arrays)
        if greedy:
            noise = jnp.zeros((arrays[0].shape[0], task.noise_size), jnp.float32)
        decision = agent.decide(observation, mask, noise, memory)
        return tuple(jax.tree.leaves((decision.command, decision.memory)))

    shapes = [jax.ShapeDtypeStruct((BATCH, *x.shape[1:]), x.dtype) for x in examples]
    unpatched = dict(vars(jnp))
    try:
        # jax2onnx's own rules broadcast implicitly.
        with jax.numpy_rank_promotion("allow"):
            return jax2onnx.to_onnx(decide, shapes, None, "policy", OPSET, return_mode="ir")
    except Exception as error:
        raise RunError(f"The network cannot be converted to ONNX: {headline(error)}") from error
    finally:
        vars(jnp).update(unpatched)  # it leaves its own, stricter `cumsum` behind
        jax.clear_caches()  # of traces that were made while jax2onnx had patched JAX


def _without_flax(node: Any) -> Any:
    """Trace a Flax module to JAX primitives: jax2onnx's own Flax layers fail under `vmap`."""
    if not isinstance(node, FlaxModule):
        return node
    jaxpr = jax.make_jaxpr(lambda x: node(x))(np.zeros(node.input_shape, np.float32))
    return lambda x: jaxpr_as_fun(jaxpr)(x)[0]


class _Nodes:
    """Adds nodes to a graph. NumPy operands become constants."""

    def __init__(self, graph: ir.Graph) -> None:
        self._tape = ir.tape.Tape(graph)

    def __call__(self, kind: str, *operands: Any, **attributes: Any) -> ir.Value:
        values = [
            x if isinstance(x, ir.Value) else self("Constant", value=ir.tensor(np.asarray(x)))
            for x in operands
        ]
        return self._tape.op(kind, values, attributes)

    def cast(self, value: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        return self("Identity", value) if value.dtype == dtype else self("Cast", value, to=dtype)


def _draw_noise(nodes: _Nodes, task: Task, batch: ir.Value) -> ir.Value:
    """Gaussian and Gumbel noise as in `actions.draw_noise`, from the runtime's own generator."""
    rows, pieces = nodes("Shape", batch, end=1), []

    def zeros(columns: int) -> ir.Value:
        return nodes("ConstantOfShape", nodes("Concat", rows, np.array([columns]), axis=0))

    if task.dimensions:
        pieces.append(nodes("RandomNormalLike", zeros(task.dimensions)))
    if task.actions.options:
        uniform = nodes("RandomUniformLike", zeros(task.actions.options))
        # At 0 or 1 the noise would be infinite, and could outweigh a mask.
        uniform = nodes("Clip", uniform, np.float32(2**-32), np.float32(1 - 2**-24))
        pieces.append(nodes("Neg", nodes("Log", nodes("Neg", nodes("Log", uniform)))))
    noise = nodes("Concat", *pieces, axis=1)
    noise.name, noise.dtype = NOISE, ir.DataType.FLOAT
    return noise


def _restore(nodes: _Nodes, part: Part, action: ir.Value) -> ir.Value:
    """Clip, round and cast an action as `Part.restore` does. A float32 Box is already clipped."""
    if part.kind == "box" and part.dtype != "float32":
        low, high = part.bounds
        action = nodes("Min", nodes("Max", nodes.cast(action, ir.DataType.DOUBLE), low), high)
        action = action if part.dtype.startswith("float") else nodes("Round", action)
    return nodes.cast(action, _type(part.dtype))


def _type(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))
