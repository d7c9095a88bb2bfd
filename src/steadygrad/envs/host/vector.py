"""A user's Gymnasium vector environment, in any autoreset mode."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from jaxtyping import Bool

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import (
    Contract,
    blame,
    explain,
    find_masks,
    find_time_limit,
    mask_in,
    old_api,
    read,
)
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.info import InfoKeys
from steadygrad.envs.subenvs import layers, map_subenvs
from steadygrad.errors import InputError, RunError
from steadygrad.spaces.layout import Arrays, Layout


class VectorAdapter(Simulator):
    """Steps a vector environment. In next-step mode, an invalid row follows each ending.

    It cannot pause one environment, so an inactive one plays on and its rows are discarded.
    Nothing depends on the observation at a termination, so the previous one replaces a bad one.
    """

    calls_python = True

    def __init__(self, env: VectorEnv, keys: InfoKeys = ()) -> None:
        self._env = env
        self._mode = _autoreset_mode(env)
        observations = Layout.from_space(env.single_observation_space, "observation")
        actions = Layout.from_space(env.single_action_space, "action")
        try:
            _, info = env.reset(seed=0)
        except Exception as error:
            raise RunError(f"The environment's first reset failed: {explain(error)}") from error
        self._ask_masks = _mask_method(env)
        if self._mode is AutoresetMode.SAME_STEP:
            map_subenvs(_copy_final_observations, env.unwrapped)
        masks = find_masks(actions, info, self._ask_masks is not None)
        contract = Contract(observations, actions, masks, _time_limit(env), keys)
        super().__init__(contract, Buffers.allocate(contract, env.num_envs))
        self.can_truncate = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
        self._everyone = np.ones(self.num_envs, bool)
        mode = self._mode.name.lower().replace("_", "-")
        self.description = f"gymnasium vector environment, autoreset {mode}"

    def start(self) -> None:
        seeds = self.buffers.seeds.tolist()
        try:
            self._finish_autoresets()
            try:
                observation, info = self._env.reset(seed=seeds)
            except Exception:  # natively vectorised environments have one generator and one seed
                observation, info = self._env.reset(seed=seeds[0])
            self._write(self.buffers.observation, observation, self._everyone)
            self._write_masks(info, self._everyone)
        except (Exception, SystemExit) as error:
            raise blame(None, error) from error

    def advance(self) -> None:
        buffers, cut = self.buffers, self.buffers.truncated.copy()
        try:
            self._advance()
            if (cut := cut & buffers.valid & ~buffers.terminated & ~buffers.truncated).any():
                buffers.truncated[cut] = True
                buffers.keep_last_observations(cut)
                self._restart(cut)
        except (Exception, SystemExit) as error:
            raise blame(None, error) from error

    def close(self) -> None:
        self._env.close()

    def _finish_autoresets(self) -> None:
        core = self._env.unwrapped
        if isinstance(core, AsyncVectorEnv) and not core.shared_memory:
            # These workers keep a pending autoreset through `reset`, and would spend the new
            # episode's first step on it. Stepping all of them instead could end other episodes.
            for env_index in self._awaiting_reset.nonzero()[0].tolist():
                core.parent_pipes[env_index].send(("step", None))
                core.parent_pipes[env_index].recv()
        self._awaiting_reset.fill(False)

    def _advance(self) -> None:
        buffers = self.buffers
        outcome = self._env.step(self.actions.join(buffers.action))
        if len(outcome) == 4:
            raise old_api("step returns four values")
        observation, reward, terminated, truncated, info = outcome
        valid = buffers.valid
        valid &= ~self._awaiting_reset
        terminated = self._column("terminated flag", terminated).astype(bool)
        truncated = self._column("truncated flag", truncated).astype(bool)
        np.copyto(buffers.reward, self._column("reward", reward), where=valid)
        np.logical_and(terminated, valid, out=buffers.terminated)
        np.logical_and(truncated, valid, out=buffers.truncated)

        ended = terminated | truncated
        self._write_numbers(info, ended)
        if self._mode is AutoresetMode.SAME_STEP:
            self._write_final_observations(info, ended, terminated)
            self._write(buffers.observation, observation, self._everyone)
            self._write_masks(info, self._everyone)
            return
        if terminated.any():
            self._write_with_terminations(observation, terminated)
        else:
            self._write(buffers.observation, observation, self._everyone)
        self._write_masks(info, ~ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._awaiting_reset = ended
        if not ended.any():
            return
        buffers.keep_last_observations(ended)
        buffers.mask[ended] = True  # the action that follows an ending is ignored
        if self._mode is AutoresetMode.DISABLED:
            self._restart(ended)

    def _write_numbers(self, info: Any, ended: Bool[np.ndarray, " envs"]) -> None:
        if not (isinstance(info, Mapping) and (self.contract.info or ended.any())):
            return
        numbers, everyone = self.buffers.info, np.arange(self.num_envs)
        self.write_info(info, everyone)
        # After a same-step autoreset, the step's own `info` is under a key, if anywhere.
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            going_on, numbers[:] = numbers[~ended], np.nan
            self.write_info(info.get("final_info", {}), everyone)
            numbers[~ended] = going_on
        numbers[~ended, -1] = numbers[~self.buffers.valid] = np.nan

    def _restart(self, ended: Bool[np.ndarray, " envs"]) -> None:
        observation, info = self._env.reset(options={"reset_mask": ended.copy()})
        self._write(self.buffers.observation, observation, ended)
        self._write_masks(info, ended)

    def _column(self, field: str, values: Any) -> np.ndarray:
        array = np.asarray(values)
        shapes = (self.num_envs,), (self.num_envs, 1)
        if array.shape not in shapes or array.dtype.kind not in "biuf":
            raise InputError(f"the {field} must be one number for each environment: {values!r:.80}")
        return array.reshape(self.num_envs)

    def _write(self, targets: Arrays, observation: Any, rows: Bool[np.ndarray, " envs"]) -> None:
        arrays = read("observation", self.observations.split, observation, 1)
        if len(arrays[0]) != self.num_envs:
            raise InputError(
                f"there are {len(arrays[0])} observations for {self.num_envs} environments."
            )
        selection = ... if rows is self._everyone else rows
        for target, array in zip(targets, arrays, strict=True):
            target[selection] = array[selection]

    def _write_with_terminations(
        self, observation: Any, terminated: Bool[np.ndarray, " envs"]
    ) -> None:
        """Write a batch, but leave the rows whose observation is unusable at a termination."""
        targets = self.buffers.observation
        previous = [rows[terminated] for rows in targets]
        try:
            self._write(targets, observation, self._everyone)
        except InputError:  # one unreadable row makes the whole batch unreadable
            for env_index in (~terminated).nonzero()[0].tolist():
                leaves = read("observation", self.observations.leaves, observation)
                row = self.observations.nest([leaf[env_index] for leaf in leaves])
                self._write_row(targets, env_index, "observation", row)
        for rows, before in zip(targets, previous, strict=True):
            rows[terminated] = _finite_or(rows[terminated], before)

    def _write_final_observations(
        self, info: Any, ended: Bool[np.ndarray, " envs"], terminated: Bool[np.ndarray, " envs"]
    ) -> None:
        """Write same-step mode's last observations. The buffers must still hold the step before."""
        targets, previous = self.buffers.last_observation, self.buffers.observation
        for env_index in ended.nonzero()[0].tolist():
            try:
                self._write_row(targets, env_index, "final_obs", _final_obs(info, env_index))
            except InputError:
                if not terminated[env_index]:
                    raise
                for rows, before in zip(targets, previous, strict=True):
                    rows[env_index] = before[env_index]
            if terminated[env_index]:
                for rows, before in zip(targets, previous, strict=True):
                    rows[env_index] = _finite_or(rows[env_index], before[env_index])

    def _write_row(self, targets: Arrays, env_index: int, field: str, observation: Any) -> None:
        arrays = read(field, self.observations.split, observation)
        for rows, array in zip(targets, arrays, strict=True):
            rows[env_index] = array

    def _write_masks(self, info: Any, rows: Bool[np.ndarray, " envs"]) -> None:
        if not (self.masked and rows.any()):
            return
        masks = mask_in(info) if self.contract.mask_source == "info" else self._ask_masks()
        if isinstance(masks, np.ndarray) and masks.shape == self.buffers.mask.shape:
            self.buffers.mask[rows] = masks[rows]
            return
        for env_index in rows.nonzero()[0].tolist():
            try:
                self.buffers.mask[env_index] = self.actions.read_mask(_row(masks, env_index))
            except InputError as error:
                raise blame(env_index, error) from error


def _copy_final_observations(env: gym.Env) -> None:
    """Gymnasium does not copy `final_obs`, so a reset that reuses the array would overwrite it."""
    step = env.step

    def step_and_copy(action: Any) -> Any:
        observation, reward, terminated, truncated, info = step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
        return observation, reward, terminated, truncated, info

    env.step = step_and_copy  # type: ignore[method-assign]


def _final_obs(info: Any, env_index: int) -> Any:
    if info.get("final_obs") is None:
        raise InputError('same-step autoreset must give info["final_obs"] at a truncation.')
    return _row(info["final_obs"], env_index)


def _finite_or(values: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, fallback)


def _time_limit(env: VectorEnv) -> int | None:
    """Return the most steps that an episode of any sub-environment can have, if that is known."""
    if limits := map_subenvs(find_time_limit, env.unwrapped):
        return max(filter(None, limits)) if all(limits) else None
    # `make_vec` leaves the registered limit in the spec, and the one in force among its arguments.
    return getattr(env.spec, "kwargs", {}).get("max_episode_steps") or find_time_limit(env)


def _row(batch: Any, env_index: int) -> Any:
    """Return one environment's entry in an `info` value. Gymnasium batches a dict key by key."""
    if isinstance(batch, Mapping):
        return {key: _row(value, env_index) for key, value in batch.items()}
    return batch[env_index]


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # The attribute comes first, because instances of one class share their metadata.
    declared = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(declared or AutoresetMode.NEXT_STEP)


def _mask_method(env: Any) -> Any:
    """Return a function that gives every environment's mask, or None."""
    for layer in layers(env):
        if hasattr(layer, "action_masks"):
            return layer.action_masks
    has_subenvs = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
    if has_subenvs and all(layer.call("has_wrapper_attr", "action_masks")):
        return lambda: layer.call("action_masks")
    return None
