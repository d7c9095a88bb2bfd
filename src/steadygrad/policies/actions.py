"""Between the policy's flat vectors and the parts of the action space."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from steadygrad.policies.distributions import Distribution
from steadygrad.randomness import split
from steadygrad.rollout import Action
from steadygrad.spaces.parts import Part
from steadygrad.spaces.task import Task


def by_choice(
    task: Task, flat: Shaped[Array, "rows all_options"], fill: float
) -> Shaped[Array, "rows choices options"]:
    """One row of options for each choice, filled out to the longest."""
    longest = max(task.choices, default=1)
    if len(set(task.choices)) <= 1:
        return flat.reshape(flat.shape[0], len(task.choices), longest)
    real = np.arange(longest) < np.array(task.choices)[:, None]
    source = np.where(real, task.actions.option_starts[:, None] + np.arange(longest), 0)
    return jnp.where(real[None], flat[:, source], fill)


def draw_noise(
    task: Task, source: PRNGKeyArray | np.random.Generator, *batch: int
) -> Float[Array | np.ndarray, "*batch noise"]:
    """Standard normal noise for each continuous action, then Gumbel noise for each option."""
    normal, gumbel = (*batch, task.dimensions), (*batch, task.actions.options)
    if isinstance(source, np.random.Generator):
        noise = np.empty((*batch, task.noise_size), np.float32)
        if task.dimensions:
            noise[..., : task.dimensions] = source.standard_normal(normal)
        if task.choices:
            noise[..., task.dimensions :] = source.gumbel(size=gumbel)
        return noise
    keys = split(source)
    return jnp.concatenate(
        [
            jax.random.normal(keys[0], normal, jnp.float32),
            jax.random.gumbel(keys[1], gumbel, jnp.float32),
        ],
        axis=-1,
    )


def sample(task: Task, policy: Distribution, noise: Float[Array, "rows noise"]) -> Action:
    normal, gumbel = noise[:, : task.dimensions], noise[:, task.dimensions :]
    return policy.sample(normal, by_choice(task, gumbel, 0))


def to_environment(task: Task, action: Action) -> tuple[Shaped[Array, "rows ..."], ...]:
    """One array for each part of the action space, in its units and within its bounds."""
    arrays, used = [], {"box": 0, "choice": 0}
    for part in task.actions.parts:
        source = action.continuous if part.kind == "box" else action.discrete
        flat = source[:, used[part.kind] : used[part.kind] + part.size]
        used[part.kind] += part.size
        if part.kind == "box":
            flat = _rescale(part, flat, task.largest_bound)
        else:
            flat += np.array([part.low], np.int32)
        arrays.append(flat.reshape(flat.shape[0], *part.shape))
    return tuple(arrays)


def limits(task: Task) -> tuple[float, ...]:
    """1 for each continuous action that is clipped to [-1, 1], and infinity for the others."""
    boxes = (part for part in task.actions.parts if part.kind == "box")
    return tuple(1.0 if b else np.inf for part in boxes for b in part.has_range(task.largest_bound))


def _rescale(
    part: Part, unit: Float[Array, "rows size"], largest_bound: float
) -> Float[Array, "rows size"]:
    """Map [-1, 1] onto each dimension that has two real bounds, and clip all of them."""
    low, high, bounded = np.array([part.low]), np.array([part.high]), part.has_range(largest_bound)
    start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
    scaled = np.float32((start + end) / 2) + np.float32((end - start) / 2) * unit
    return jnp.clip(scaled, _inward(low, np.inf), _inward(high, -np.inf))


def _inward(bound: Float[np.ndarray, "1 size"], toward: float) -> Float[np.ndarray, "1 size"]:
    """The bound in float32, rounded so that it does not leave a float64 space."""
    rounded = bound.astype(np.float32)
    outside = rounded < bound if toward > 0 else rounded > bound
    return np.where(outside, np.nextafter(rounded, np.float32(toward)), rounded)
