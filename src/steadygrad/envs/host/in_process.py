"""Single Gymnasium environments, stepped one after another in this process."""

import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from operator import itemgetter
from typing import Any, Self

import gymnasium as gym
import numpy as np
from jaxtyping import Float64

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract, blame, claim, mask_in, old_api, read, reset_env
from steadygrad.envs.host.generators import OwnGenerators
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.info import SUCCESS, number_in
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError
from steadygrad.spaces.layout import Arrays, Layout

_PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32})


class InProcess(Simulator):
    description = "gymnasium, in process"
    calls_python = True

    def __init__(
        self, envs: Sequence[gym.Env], contract: Contract, buffers: Buffers | None = None
    ) -> None:
        super().__init__(contract, buffers := buffers or Buffers.allocate(contract, len(envs)))
        self._envs = list(envs)
        self._write = _writer(self.observations, buffers.observation)
        self._write_last = _writer(self.observations, buffers.last_observation)
        self._read_info = _info_reader([key.key for key in contract.info], buffers.info)

    @classmethod
    def make(cls, source: EnvSource, contract: Contract, buffers: Buffers, first: int = 0) -> Self:
        """Make an environment for each row. `first` is the first one's index over all processes."""

        def one(index: int) -> gym.Env:
            if source.uses_global_generators:
                return OwnGenerators(lambda: claim(source.make()), index)
            return claim(source.make())

        with ExitStack() as on_failure:
            indices = range(first, first + len(buffers.seeds))
            envs = [on_failure.enter_context(closing(one(index))) for index in indices]
            on_failure.pop_all()
        return cls(envs, contract, buffers)

    def start(self) -> None:
        for env_index, seed in enumerate(self.buffers.seeds.tolist()):
            try:
                self._begin_episode(env_index, seed)
            except (Exception, SystemExit) as error:
                raise blame(env_index, error) from error

    def advance(self) -> None:
        buffers, envs, write, masked = self.buffers, self._envs, self._write, self.masked
        actions, rewards = self.actions.join_each(buffers.action), buffers.reward
        cut, read_info, info = buffers.truncated.tolist(), self._read_info, None
        for env_index in buffers.valid.nonzero()[0].tolist():
            try:
                outcome = envs[env_index].step(actions[env_index])
                if len(outcome) == 4:
                    raise old_api("step returns four values")
                observation, reward, terminated, truncated, info = outcome
                rewards[env_index] = (
                    reward if type(reward) in _PLAIN_REWARDS else _read_reward(reward)
                )
                if read_info:
                    read_info(env_index, info)
                if terminated or truncated or cut[env_index]:
                    buffers.info[env_index, -1] = number_in(info, SUCCESS.key)
                    buffers.terminated[env_index] = bool(terminated)
                    buffers.truncated[env_index] = bool(truncated) or cut[env_index]
                    try:
                        self._write_last(env_index, observation)
                    except InputError:
                        if not terminated:  # after a termination, nothing depends on it
                            raise
                    self._begin_episode(env_index, seed=None)
                else:
                    write(env_index, observation)
                    if masked:
                        self._write_mask(env_index, info)
            except (Exception, SystemExit) as error:
                # Wrappers unpack the outcome before it gets here.
                if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                    raise old_api("step returns four values") from None
                raise blame(env_index, error) from error
        self.last_info = info

    def close(self) -> None:
        with ExitStack() as stack:
            while self._envs:
                stack.callback(self._envs.pop().close)

    def _begin_episode(self, env_index: int, seed: int | None) -> None:
        observation, info = reset_env(self._envs[env_index], seed)
        self._write(env_index, observation)
        if self.masked:
            self._write_mask(env_index, info, thorough=True)

    def _write_mask(self, env_index: int, info: Any, thorough: bool = False) -> None:
        if self.contract.mask_source == "info":
            mask = mask_in(info)
        else:
            mask = self._envs[env_index].get_wrapper_attr("action_masks")()
        # For speed, a flat array's values are checked only at the start of an episode.
        flat = type(mask) is np.ndarray and mask.shape == (self.actions.options,)
        self.buffers.mask[env_index] = (
            mask if flat and not thorough else self.actions.read_mask(mask)
        )


def _writer(layout: Layout, arrays: Arrays) -> Callable[[int, Any], None]:
    """Return a function that copies one environment's observation into its row of the arrays."""
    targets = list(zip(layout.parts, arrays, strict=True))

    def write_parts(env_index: int, observation: Any) -> None:
        for part, rows in targets:
            rows[env_index] = part.check(part.pick(observation))

    (part, rows), *_ = targets
    plain_shape = part.shape if layout.nesting is None and part.kind == "box" else None

    def write(env_index: int, observation: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == plain_shape:
            rows[env_index] = observation
        else:
            read("observation", write_parts, env_index, observation)

    return write


def _info_reader(
    keys: list[str], table: Float64[np.ndarray, "envs columns"]
) -> Callable[[int, Any], None] | None:
    """Return a function that copies the keys' numbers into the start of an environment's row."""
    if not keys:
        return None
    # Packing takes half of the time that NumPy needs to assign a few Python numbers.
    pack, memory, stride = struct.Struct(f"{len(keys)}d").pack_into, table.data, table.strides[0]
    pick = itemgetter(*keys) if keys[1:] else lambda info: (info[keys[0]],)

    def read_info(env_index: int, info: Any) -> None:
        try:
            pack(memory, env_index * stride, *pick(info))
        except KeyError, TypeError, struct.error:  # absent, nested or not a plain number
            table[env_index, : len(keys)] = [number_in(info, key) for key in keys]

    return read_info


def _read_reward(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"the reward must be one number, but is {reward!r:.80}.")
    return float(array.item())
