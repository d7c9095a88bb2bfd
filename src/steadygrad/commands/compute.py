"""Returns and advantages for your own lists and arrays. Time is the first axis."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float64
from numpy.typing import ArrayLike

from steadygrad.errors import InputError
from steadygrad.estimators.gae import gae
from steadygrad.estimators.returns import discounted_sum, location_and_scale

Sequence = Float64[np.ndarray, "time *envs"]
SHORTEST_PADDED_BLOCK = 256
BLOCK = 2**16 - 1  # steps; one more, for the sum of all later ones, makes a power of two


def compute_returns(
    rewards: ArrayLike,
    gamma: float = 0.99,
    *,
    dones: ArrayLike | None = None,
    reset_at_reward: bool = False,
) -> Sequence:
    """G_t = Σ_{k≥t} γ^(k−t) r_k.

    The sum stops at each step that `dones` marks and, with `reset_at_reward`, at each reward
    that is not 0.

    >>> compute_returns([0, 0, 1], gamma=0.9)
    array([0.81, 0.9 , 1.  ])
    """
    rewards = _numbers("rewards", rewards)
    ended = _flags("dones", dones, rewards) | (reset_at_reward & (rewards != 0))
    return _sum_backward(_returns, [rewards, ended], _fraction("gamma", gamma))


def compute_advantages(
    returns: ArrayLike, values: ArrayLike | None = None, normalize: bool = True
) -> Sequence:
    """The returns minus the values or, without values, minus their own mean.

    `normalize` then gives them mean 0 and population standard deviation 1.

    >>> compute_advantages([2, 4, 9], normalize=False)
    array([-3., -1.,  4.])
    """
    advantages = returns = _numbers("returns", returns)
    if values is not None:
        advantages = returns - _numbers("values", values, returns)
    if values is not None and not normalize:
        return advantages
    centre, deviation = location_and_scale(advantages, np.ones(returns.shape, bool))  # type: ignore[arg-type]
    return np.asarray((advantages - centre) / (deviation if normalize else 1))


def compute_gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> Sequence:
    """Generalised advantage estimates. Add `values` to get the critic's targets.

    `next_values[t]` is V of the observation that step t led to: at a truncation, the episode's
    real last one. It is ignored at a termination.

    >>> compute_gae([1, 1, 1], [2, 2, 2], [2, 2, 4], [0, 0, 0], [0, 0, 1], gamma=0.5, lam=0.5)
    array([0.0625, 0.25  , 1.    ])
    """
    rewards = _numbers("rewards", rewards)
    sequences = [
        rewards,
        _numbers("values", values, rewards),
        _numbers("next_values", next_values, rewards),
        _flags("terminated", terminated, rewards),
        _flags("truncated", truncated, rewards),
    ]
    return _sum_backward(_gae, sequences, _fraction("gamma", gamma), _fraction("lam", lam))


_gae = jax.jit(gae)
_returns = jax.jit(lambda rewards, ended, gamma: discounted_sum(rewards, gamma, ended))


def _sum_backward(function: Callable, sequences: list[np.ndarray], *scalars: float) -> Sequence:
    """Apply a discounted sum in float64, a block at a time so that no long input is copied whole.

    Each new length would compile again, so a block is padded with zeros to a power of two.
    """
    time, *envs = sequences[0].shape
    sums = np.zeros((time + 1, *envs))
    for start in reversed(range(0, time, BLOCK)):
        steps = min(BLOCK, time - start)
        length, end = max(SHORTEST_PADDED_BLOCK, 1 << (steps - 1).bit_length()), start + steps
        block = [np.zeros((length, *envs), x.dtype) for x in sequences]
        for padded, sequence in zip(block, sequences, strict=True):
            padded[:steps] = sequence[start:end]
        block[0][steps : steps + 1] = sums[end]  # all later steps enter as one more reward
        with jax.enable_x64(True):
            sums[start:end] = np.asarray(function(*block, *scalars))[:steps]
    return sums[:-1]


def _numbers(name: str, value: ArrayLike, like: np.ndarray | None = None) -> Sequence:
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in rows of equal length: {error}") from error
    if like is not None and array.shape != like.shape:
        raise InputError(f"{name} has shape {array.shape}, and must have shape {like.shape}.")
    if array.ndim == 0:
        raise InputError(f"{name} must be a sequence with time first, not {value!r}.")
    if not np.isfinite(array).all():
        step = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{name} is NaN or infinite at step {step}.")
    return array


def _flags(name: str, value: ArrayLike | None, like: np.ndarray) -> Bool[np.ndarray, "time *envs"]:
    if value is None:
        return np.zeros(like.shape, bool)
    if isinstance(value, np.ndarray) and value.dtype == bool and value.shape == like.shape:
        return value
    numbers = _numbers(name, value, like)
    if ((numbers != 0) & (numbers != 1)).any():
        raise InputError(f"{name} must hold only True and False, or 1 and 0.")
    return numbers == 1


def _fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value}.")
    return float(value)
