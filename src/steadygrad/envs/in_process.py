"""Single Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

import gymnasium as gym
import numpy as np

from steadygrad.envs.buffers import Buffers
from steadygrad.envs.contract import Contract, blame, claim, mask_in, old_api, read, reset_env
from steadygrad.envs.generators import OwnGenerators
from steadygrad.envs.simulator import Simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError
from steadygrad.policies.spaces import Arrays, Layout

_PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32})


class InProcess(Simulator):
    description = "gymnasium, in process"

    def __init__(self, envs: Sequence[gym.Env], contract: Contract, buffers: Buffers) -> None:
        super().__init__(contract, buffers)
        self._envs = list(envs)
        self._write = _writer(self.observations, buffers.observation)
        self._write_last = _writer(self.observations, buffers.last_observation)

    @classmethod
    def make(cls, source: EnvSource, contract: Contract, buffers: Buffers, first: int = 0) -> Self:
        """`first` is the first environment's place among those of all processes."""

        def one(index: int) -> gym.Env:
            if source.uses_global_generators:
                return OwnGenerators(lambda: claim(source.make()), index)
            return claim(source.make())

        with ExitStack() as on_failure:
            places = range(first, first + len(buffers.seeds))
            envs = [on_failure.enter_context(closing(one(index))) for index in places]
            on_failure.pop_all()
        return cls(envs, contract, buffers)

    def start(self) -> None:
        for copy, seed in enumerate(self.buffers.seeds.tolist()):
            try:
                self._begin_episode(copy, seed)
            except (Exception, SystemExit) as error:
                raise blame(copy, error) from error

    def advance(self) -> None:
        buffers, envs, write, masked = self.buffers, self._envs, self._write, self.masked
        actions, rewards = self.actions.join_each(buffers.action), buffers.reward
        cut = buffers.truncated.tolist()
        for copy in buffers.valid.nonzero()[0].tolist():
            try:
                outcome = envs[copy].step(actions[copy])
                if len(outcome) == 4:
                    raise old_api("step returns four values")
                observation, reward, terminated, truncated, info = outcome
                rewards[copy] = reward if type(reward) in _PLAIN_REWARDS else _read_reward(reward)
                if terminated or truncated or cut[copy]:
                    buffers.terminated[copy] = bool(terminated)
                    buffers.truncated[copy] = bool(truncated) or cut[copy]
                    try:
                        self._write_last(copy, observation)
                    except InputError:
                        if not terminated:  # after a termination, nothing depends on it
                            raise
                    self._begin_episode(copy, seed=None)
                else:
                    write(copy, observation)
                    if masked:
                        self._write_mask(copy, info)
            except (Exception, SystemExit) as error:
                # Wrappers unpack the outcome before it gets here.
                if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                    raise old_api("step returns four values") from None
                raise blame(copy, error) from error

    def close(self) -> None:
        with ExitStack() as stack:
            while self._envs:
                stack.callback(self._envs.pop().close)

    def _begin_episode(self, copy: int, seed: int | None) -> None:
        observation, info = reset_env(self._envs[copy], seed)
        self._write(copy, observation)
        if self.masked:
            self._write_mask(copy, info, thorough=True)

    def _write_mask(self, copy: int, info: Any, thorough: bool = False) -> None:
        if self.contract.mask_source == "info":
            mask = mask_in(info)
        else:
            mask = self._envs[copy].get_wrapper_attr("action_masks")()
        # A flat array is read in full once an episode; otherwise all copies are checked at once.
        flat = type(mask) is np.ndarray and mask.shape == (self.actions.options,)
        self.buffers.mask[copy] = mask if flat and not thorough else self.actions.read_mask(mask)


def _writer(layout: Layout, arrays: Arrays) -> Callable[[int, Any], None]:
    """A function that stores one copy's observation at once, before the environment reuses it."""
    targets = list(zip(layout.parts, arrays, strict=True))

    def write_parts(copy: int, observation: Any) -> None:
        for part, rows in targets:
            rows[copy] = part.check(part.pick(observation))

    (part, rows), *_ = targets
    plain_shape = part.shape if layout.nesting is None and part.kind == "box" else None

    def write(copy: int, observation: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == plain_shape:
            rows[copy] = observation
        else:
            read("observation", write_parts, copy, observation)

    return write


def _read_reward(reward: Any) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"the reward must be one number, but is {reward!r:.80}.")
    return float(array.item())
