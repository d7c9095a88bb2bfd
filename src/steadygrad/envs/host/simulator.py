"""One interface to a batch of host environments, whatever runs them."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float64, Int

from steadygrad.envs.host import main_thread
from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract, EnvError
from steadygrad.envs.info import SUCCESS, numbers_in
from steadygrad.errors import RunError
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.masks import mask_from, mask_parts
from steadygrad.spaces.parts import FLOAT32_MAX
from steadygrad.spaces.task import Task


class TimeStep(NamedTuple):
    """The outcome of one step of every environment.

    `mask` comes beside the observation if the simulator is `masked`, and else from within it.
    `observation` is what to act on next, so after an ending it starts the new episode. Its arrays
    are reused by the next call; all the others belong to the caller. A row that is not `valid`
    holds no transition: its reward is 0 and both its flags are False.
    """

    observation: Arrays
    mask: Bool[np.ndarray, "envs options"] | None
    reward: Float64[np.ndarray, " envs"]
    terminated: Bool[np.ndarray, " envs"]
    truncated: Bool[np.ndarray, " envs"]
    valid: Bool[np.ndarray, " envs"]
    last_observation: dict[int, Arrays]  # by environment, for each episode that has just ended
    info: Float64[np.ndarray, "envs keys"]  # NaN where the step gave none

    def carried(self, memory: Any) -> Any:
        """A policy's memory for `observation`: empty where that begins an episode."""
        if memory is None:
            return None
        first = ~self.valid | self.terminated | self.truncated
        return np.where(first[:, None], np.float32(0), memory)


class Simulator(ABC):
    """Checks and reports each step. Subclasses only fill the buffers."""

    description: str
    can_truncate = True  # whether `step` can end one environment's episode early
    calls_python = False  # whether it runs the environment's Python code in this process
    on_main_thread = False
    last_info: Any = None  # the latest step's, if it ran in this process

    def __init__(self, contract: Contract, buffers: Buffers) -> None:
        self.contract, self.buffers, self.num_envs = contract, buffers, len(buffers.seeds)
        self.observations, self.actions = contract.observations, contract.actions
        self.masked, self.time_limit = contract.mask_source is not None, contract.time_limit
        self.task = Task(self.observations, self.actions, self.masked, self.time_limit)
        self._steps = 0
        self._awaiting_reset = np.zeros(self.num_envs, bool)  # the next action there is ignored
        self.mask_parts = mask_parts(self.observations.parts, self.actions.parts)
        self._boxes = [i for i, part in enumerate(self.observations.parts) if part.kind == "box"]

    def reset(self, seeds: Int[np.ndarray, " envs"]) -> TimeStep:
        """Start a new episode in every environment. No row is valid, since no action was taken."""
        self.buffers.seeds[:] = np.reshape(seeds, self.num_envs)
        self.buffers.valid.fill(False)
        self.buffers.truncated.fill(False)
        self._steps = 0
        return self._run(resetting=True)

    def step(
        self,
        actions: Arrays,
        active: Bool[np.ndarray, " envs"] | None = None,
        cut: Bool[np.ndarray, " envs"] | None = None,
    ) -> TimeStep:
        """Act in every active environment, and truncate the episodes that `cut` marks.

        Boxes are in the environment's units, and are clipped here.
        """
        for rows, action in zip(self.buffers.action, actions, strict=True):
            rows[:] = action
        self.buffers.valid[:] = True if active is None else active
        self.buffers.truncated[:] = False if cut is None else cut
        self._steps += 1
        return self._run(resetting=False)

    def random_actions(self, now: TimeStep, rng: np.random.Generator) -> Arrays:
        return self.actions.sample(self.num_envs, now.mask, rng)

    @abstractmethod
    def start(self) -> None:
        """Reset each environment with its seed, and write the observations and masks."""

    @abstractmethod
    def advance(self) -> None:
        """Step each valid environment and write the outcome.

        Rewards and flags are zero beforehand, except that `truncated` marks the episodes to cut.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the environments. Closing twice is harmless."""

    def write_info(self, info: Any, rows: Int[np.ndarray, " rows"]) -> None:
        """Write the numbers of a batched `info`, which is about the environments in `rows`."""
        keys, self.last_info = self.contract.info, info
        for column, key in enumerate(keys):
            self.buffers.info[rows, column] = numbers_in(info, key.key, len(rows))
        if SUCCESS.key in info:
            self.buffers.info[rows, -1] = numbers_in(info, SUCCESS.key, len(rows))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        main_thread.call(self.close) if self.on_main_thread else self.close()

    def _run(self, resetting: bool) -> TimeStep:
        buffers = self.buffers
        buffers.reward.fill(0)
        buffers.info.fill(np.nan)
        buffers.terminated.fill(False)
        work = self.start if resetting else self.advance
        try:
            main_thread.call(work) if self.on_main_thread else work()
            return self._collect()
        except EnvError as error:
            when = "reset" if resetting else f"step {self._steps:,}"
            where = "" if error.env_index is None else f" of environment {error.env_index}"
            message = f"The environment failed at {when}{where}: {error.problem}"
            raise RunError(message) from error.__cause__

    def _collect(self) -> TimeStep:
        buffers = self.buffers
        last_observation = {
            env_index: tuple(rows[env_index, ...].copy() for rows in buffers.last_observation)
            for env_index in (buffers.terminated | buffers.truncated).nonzero()[0].tolist()
        }
        _require(np.abs(buffers.reward) <= FLOAT32_MAX, buffers.reward, "the reward")
        for index in self._boxes:
            rows = buffers.observation[index]
            _require(_fits_float32(rows), rows, self._field(index, "observation"))
            if last_observation:
                rows = buffers.last_observation[index]
                unused = buffers.terminated | ~buffers.truncated
                usable = _fits_float32(rows) | unused.reshape(-1, *[1] * (rows.ndim - 1))
                _require(usable, rows, self._field(index, "last observation"))
        mask = buffers.mask.copy() if self.masked else None
        if mask is None and self.mask_parts:
            mask = mask_from(buffers.observation, self.observations.parts, self.mask_parts)
            mask[self._awaiting_reset] = True
        if mask is not None and not self.actions.leaves_a_choice(mask):
            playable = [self.actions.leaves_a_choice(row) for row in mask]
            raise EnvError(playable.index(False), "the action mask leaves no legal action.")
        return TimeStep(
            buffers.observation,
            mask,
            buffers.reward.copy(),
            buffers.terminated.copy(),
            buffers.truncated.copy(),
            buffers.valid.copy(),
            last_observation,
            buffers.info.copy(),
        )

    def _field(self, index: int, noun: str) -> str:
        part = self.observations.parts[index]
        return f"the {noun}'s {part.name}" if part.path else f"the {noun}"


def _fits_float32(rows: np.ndarray) -> Bool[np.ndarray, "envs ..."]:
    return np.isfinite(rows) if rows.dtype == np.float32 else np.abs(rows) <= FLOAT32_MAX


def _require(
    finite: Bool[np.ndarray, "envs ..."], values: Float64[np.ndarray, "envs ..."], field: str
) -> None:
    if np.count_nonzero(finite) < finite.size:  # on small arrays, much faster than `all`
        env_index, *element = np.argwhere(~finite)[0].tolist()
        raise EnvError(
            env_index,
            f"{field} is {values[env_index, *element]}{f' at index {element}' if element else ''}. "
            "Every value must be finite and fit in float32.",
        )
