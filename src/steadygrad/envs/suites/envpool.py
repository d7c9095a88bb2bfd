"""EnvPool's C++ versions of Gymnasium's tasks, stepped on threads."""

from typing import Any

import numpy as np
from jaxtyping import Int32

from steadygrad.envs.host.buffers import Buffers
from steadygrad.envs.host.contract import Contract
from steadygrad.envs.host.simulator import Simulator
from steadygrad.errors import InputError, import_extra
from steadygrad.spaces.layout import Layout

# The tasks that the tests show to be Gymnasium's own, step for step.
SAME_TASKS = frozenset(
    f"{name}-v5"
    for name in (
        "HalfCheetah",
        "Hopper",
        "InvertedDoublePendulum",
        "InvertedPendulum",
        "Swimmer",
        "Walker2d",
    )
)


class EnvPool(Simulator):
    """The spaces and the time limit are Gymnasium's, since EnvPool declares some wrongly."""

    def __init__(self, env_id: str, contract: Contract, num_envs: int, threads: int) -> None:
        super().__init__(contract, Buffers.allocate(contract, num_envs))
        self._envpool = import_extra("envpool", "envpool", "The envpool backend")
        self._id, self._threads = env_id, min(threads, num_envs)
        self._pool: Any = None
        self._ages = np.zeros(num_envs, np.int32)
        self._all = np.arange(num_envs, dtype=np.int32)
        self.description = f"envpool, {self._threads} thread{'s' if self._threads > 1 else ''}"
        if env_id not in self._envpool.list_all_envs() or not self._has_same_shapes():
            raise InputError(f"EnvPool has no equivalent of {env_id}. Use the gymnasium backend.")

    def start(self) -> None:
        # Only a new pool takes seeds. It gets no time limit, because it hides a termination
        # that falls on the last step; `advance` counts the steps instead.
        self.close()
        self._pool = self._envpool.make_gymnasium(
            self._id,
            num_envs=self.num_envs,
            num_threads=self._threads,
            env_seed=self.buffers.seeds.tolist(),
            max_episode_steps=2**31 - 1,
        )
        self._begin_episodes(self._all)

    def advance(self) -> None:
        buffers = self.buffers
        actions, indices = self.actions.join(buffers.action), self._all[buffers.valid]
        if not len(indices):
            return
        observation, reward, terminated, truncated, info = self._pool.step(
            actions[indices], indices
        )
        indices = info["env_id"]
        self._write(indices, observation)
        self.write_info(info, indices)
        self._ages += buffers.valid
        buffers.reward[indices] = reward
        buffers.terminated[indices] = terminated
        buffers.truncated[indices] |= truncated
        if self.time_limit:
            buffers.truncated[self._ages >= self.time_limit] = True
        if (ended := buffers.terminated | buffers.truncated).any():
            buffers.keep_last_observations(ended)
            self._begin_episodes(self._all[ended])  # or EnvPool would spend the next step on it

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _begin_episodes(self, indices: Int32[np.ndarray, " some"]) -> None:
        observation, info = self._pool.reset(indices)
        self._write(info["env_id"], observation)
        self._ages[indices] = 0

    def _write(self, indices: Int32[np.ndarray, " some"], observation: Any) -> None:
        leaves = self.observations.leaves(observation)
        for rows, leaf in zip(self.buffers.observation, leaves, strict=True):
            rows[indices] = leaf

    def _has_same_shapes(self) -> bool:
        def outline(*layouts: Layout) -> list[Any]:
            return [(p.path, p.kind, p.shape) for layout in layouts for p in layout.parts]

        spec = self._envpool.make_spec(self._id)
        theirs = outline(
            Layout.from_space(spec.gymnasium_observation_space, "observation"),
            Layout.from_space(spec.gymnasium_action_space, "action"),
        )
        return not self.masked and theirs == outline(self.observations, self.actions)
