"""Checking that an ONNX model acts as the agent does."""

from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from jaxtyping import Array, Bool, Float, Shaped

from steadygrad.commands.export.onnx_graph import NOISE
from steadygrad.errors import RunError
from steadygrad.policies.actions import by_choice
from steadygrad.policies.agent import Agent, Decision
from steadygrad.policies.flat import Flat
from steadygrad.policies.observations import from_origins
from steadygrad.spaces.layout import Arrays, Layout
from steadygrad.spaces.parts import Part
from steadygrad.spaces.task import Task

ROWS = 64
TOLERANCE = 1e-5  # of a Box's range
NEAR_TIE = 1e-4  # rounding may swap two options whose scores are this close


def verify(content: bytes, agent: Agent, greedy: bool) -> float:
    """Return the largest error in a continuous action, as a fraction of its range, or raise."""
    task, rng = agent.actor.task, np.random.default_rng(0)
    observation = _observations(agent, rng)
    mask = _masks(task.actions, rng) if task.masked else None
    # Whole numbers, as a stack of frames holds pixels.
    memory = (
        rng.integers(0, 2, (ROWS, agent.memory_size)).astype(np.float32)
        if agent.memory_size
        else None
    )
    outputs = _run(content, greedy, jax.tree.leaves((observation, mask, memory)))
    noise = np.zeros((ROWS + 1, task.noise_size), np.float32) if greedy else outputs.pop()
    stored = task.observations.split(task.observations.nest(observation), batch_ndim=1)
    stored = from_origins(task.observations, jax.device_get(agent.normalizers.origins), stored)
    # The first row is there twice, as in `outputs`, so that one compiled call checks both runs.
    rows = jax.tree.map(lambda x: np.concatenate([x, x[:1]]), (stored, mask, memory))
    with jax.default_matmul_precision("highest"):
        decision, scores = jax.device_get(_decide(Flat.from_tree(agent), *rows, noise))

    if memory is not None and not np.allclose(outputs.pop(), decision.memory, NEAR_TIE, NEAR_TIE):
        raise _failed("it remembers other numbers than the policy")
    differences, picks = [0.0], []
    for part, got, command in zip(task.actions.parts, outputs, decision.command, strict=True):
        if part.kind == "box":
            differences.append(_difference(part, got, command, task))
        else:
            picks.append(got.reshape(len(got), -1) - np.array([part.low]))
    if not (worst := float(np.max(differences))) <= TOLERANCE:
        raise _failed(f"an action differs from the policy's by {worst:.1e} of its range")
    if picks:
        picked = np.hstack(picks)[..., None] == np.arange(scores.shape[-1])
        best = scores >= scores.max(-1, keepdims=True) - NEAR_TIE
        if not (picked & best).any(-1).all():
            raise _failed("it chooses other actions than the policy")
    return worst


@jax.jit
def _decide(
    flat: Flat[Agent],
    observation: Arrays,
    mask: Array | None,
    memory: Any,
    noise: Float[Array, "rows noise"],
) -> tuple[Decision, Float[Array, "rows choices options"]]:
    """The decision, and the Gumbel-perturbed log-probabilities whose argmax it took."""
    task, decision = flat.tree.actor.task, flat.tree.decide(observation, mask, noise, memory)  # type: ignore[arg-type]
    gumbel = by_choice(task, noise[:, task.dimensions :], 0)
    return decision, decision.policy.log_probabilities + gumbel


def _run(content: bytes, greedy: bool, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Each output for the batch, then for its first row run alone. Any noise is the last output."""
    model = onnx.load_from_string(content)
    if not greedy:
        model.graph.output.add(name=NOISE)
    batch = {port.name: array for port, array in zip(model.graph.input, inputs, strict=True)}
    first = {name: array[:1] for name, array in batch.items()}
    try:
        onnx.checker.check_model(content)
        runtime = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        pairs = zip(runtime.run(None, batch), runtime.run(None, first), strict=True)
    except Exception as error:
        raise _failed(f"onnxruntime cannot run it ({error})") from error
    return [np.concatenate(pair) for pair in pairs]


def _observations(agent: Agent, rng: np.random.Generator) -> list[Shaped[np.ndarray, "rows ..."]]:
    """Random observations, with the mean and scale that the normaliser has seen."""
    layout, moments = agent.actor.task.observations, agent.normalizers.observations
    numbers = rng.standard_normal((ROWS, sum(p.size for p in layout.parts if p.kind == "box")))
    if moments is not None:
        numbers = np.asarray(moments.mean) + numbers * np.asarray(moments.scale)
    arrays, origins = [], agent.normalizers.origins or [None] * len(layout.parts)
    for part, origin in zip(layout.parts, origins, strict=True):
        shape = ROWS, *part.shape
        if part.kind == "box":
            values, numbers = np.hsplit(numbers, [part.size])
            values = values if origin is None else values + np.ravel(origin)
        else:
            low, high = part.bounds
            values = np.floor(rng.uniform(low, high + 1, shape))
        arrays.append(part.restore(values.reshape(shape)))
    return arrays


def _masks(layout: Layout, rng: np.random.Generator) -> Bool[np.ndarray, "rows options"]:
    draws = np.hsplit(rng.random((ROWS, layout.options)), layout.option_starts[1:])
    return np.hstack([draw >= np.median(draw, axis=1, keepdims=True) for draw in draws])


def _difference(
    part: Part, got: Shaped[np.ndarray, "rows ..."], command: Shaped[Array, "rows ..."], task: Task
) -> float:
    """The largest error beyond the dtypes' rounding, as a fraction of the action's range."""
    wanted = np.clip(np.asarray(command, np.float64), *part.bounds)
    span = np.subtract(part.high, part.low).reshape(part.shape)
    bounded = (span > 0) & part.has_range(task.largest_bound).reshape(part.shape)
    span = np.where(bounded, span, 2 * np.maximum(abs(wanted), 1))
    rounding = np.spacing(abs(got)) if got.dtype.kind == "f" else 0.5
    error = abs(got - wanted) - rounding - np.spacing(abs(command))
    return float(np.max(error / span, initial=0))


def _failed(problem: str) -> RunError:
    return RunError(f"The exported model failed its check, so nothing was written: {problem}.")
