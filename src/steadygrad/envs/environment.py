"""An environment as a command was given it: its task, and how it will run."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, get_args

import gymnasium as gym
import jax
import numpy as np

from steadygrad.envs.fingerprint import Fingerprint
from steadygrad.envs.host import main_thread
from steadygrad.envs.host.backends import envpool_is_faster, open_simulator
from steadygrad.envs.host.contract import Contract
from steadygrad.envs.host.simulator import Simulator
from steadygrad.envs.info import InfoKeys
from steadygrad.envs.jax.base import AsGymnasium, CompiledEnv, read_task
from steadygrad.envs.jax.classic import jax_version
from steadygrad.envs.player import CompiledPlayer, play_on_host, random_agent
from steadygrad.envs.sharing import Sharing, find_sharing, open_apart, refuse_shared_subenvs
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError
from steadygrad.policies.flat import Flat
from steadygrad.randomness import as_key
from steadygrad.spaces.task import Task
from steadygrad.user_code.loading import load_module

Backend = Literal["auto", "compiled", "envpool", "gymnasium"]

MOST_PLAYING = 16  # environments that play whole episodes at once on the host
MAX_DEFAULT_PROCESSES = 8  # the default number of environments, if each needs a process of its own


@dataclass(frozen=True, eq=False)
class Environment:
    source: EnvSource
    backend: Literal["compiled", "envpool", "gymnasium"]
    task: Task
    compiled: CompiledEnv | None  # None if it runs on the host
    code: tuple[Any, ...] = ()  # the user's own definitions that it comes from
    workers: int | None = None  # None leaves it to a timing
    timeout: float = 300
    vector_size: int | None = None  # the size of a vector environment, which we cannot change
    can_truncate: bool = True  # whether one environment's episode can be truncated early
    sharing: Sharing = Sharing.NOTHING
    behaviour: tuple[str, ...] = ()  # hashes of what it did while `sharing` was found
    inputs: dict[str, str] | None = None  # hashes of the user's code and data, if there is any
    info: InfoKeys = ()  # the numbers to read from each step's `info`
    contract: Contract | None = None  # if it must not be made in this process, even to read it
    _lengths: dict[int, int | None] = field(default_factory=dict)

    @classmethod
    def find(
        cls,
        env: Any,
        env_args: Mapping[str, Any] | None = None,
        backend: Backend = "auto",
        workers: int | None = None,
        expected_steps: int = 0,
        timeout: float = 300,
        info: InfoKeys = (),
    ) -> Self:
        """Make the environment, to read its task, choose its back end and fail early."""
        if backend not in get_args(Backend):
            raise InputError(f"The backend is {backend!r}. Use {', '.join(get_args(Backend))}.")
        if isinstance(env, CompiledEnv):  # it has no state of its own, so one object will do
            source = replace(EnvSource.parse(type(env), env_args), factory=lambda: env)
        else:
            source = EnvSource.parse(env, env_args)
        fingerprint = Fingerprint(env, source)
        # EnvPool has other names for the numbers in `info`, so then it is never chosen unasked.
        found = cls._from_source(source, backend, workers, 0 if info else expected_steps, timeout)
        return replace(found, inputs=fingerprint.finish(found.behaviour), info=info)

    @classmethod
    def _from_source(
        cls,
        source: EnvSource,
        backend: Backend,
        workers: int | None,
        expected_steps: int,
        timeout: float,
    ) -> Self:
        location = source.name.rpartition(":")[0]
        named_by = load_module(location) if location else source.factory
        with ExitStack() as cleanup:
            probe = source.make()
            if isinstance(probe, CompiledEnv):
                source, workers = replace(source, factory=lambda **_: AsGymnasium(probe)), 0
            elif hasattr(probe, "close"):
                cleanup.callback(probe.close)
            code = () if source.id else (named_by, type(getattr(probe, "unwrapped", probe)))
            compiled = probe if isinstance(probe, CompiledEnv) else jax_version(source, probe)

        if compiled is not None and backend in ("auto", "compiled"):
            return cls(source, "compiled", read_task(compiled), compiled, code, workers, timeout)
        if backend == "compiled":
            arguments = " with these arguments" if source.args else ""
            raise InputError(
                f"{source.name} has no JAX version{arguments}. Leave the backend on auto."
            )
        if backend == "auto":
            faster = workers is None and envpool_is_faster(source, expected_steps)
            backend = "envpool" if faster else "gymnasium"
        with open_simulator(source, 1, workers=0, backend=backend) as simulator:
            found = cls(source, backend, simulator.task, None, code, workers, timeout)
            found = replace(found, can_truncate=simulator.can_truncate)

        if source.protocol or isinstance(probe, CompiledEnv):
            return found
        if isinstance(probe, gym.vector.VectorEnv):
            refuse_shared_subenvs(source, probe)
            return replace(found, vector_size=simulator.num_envs)
        if not source.id:
            with suppress(RunError):  # training will meet the fault, and say where
                sharing, behaviour = find_sharing(source, workers, timeout)
                source = replace(source, uses_global_generators=sharing.needs_own_generators)
                return replace(found, source=source, sharing=sharing, behaviour=behaviour)
        return found

    @property
    def max_default_envs(self) -> int | None:
        """The most environments to make by default, or None for no limit."""
        if self.sharing is Sharing.ONE_INSTANCE:
            return 1
        return MAX_DEFAULT_PROCESSES if self.sharing.may_be_state else None

    def envs_for(self, episodes: int) -> int:
        """Return how many environments to make on the host, to play that many whole episodes."""
        return self.vector_size or min(episodes, self.max_default_envs or MOST_PLAYING)

    @property
    def one_seed_at_a_time(self) -> bool:
        """Whether the instances of two seeds could interfere with each other."""
        in_one_process = self.sharing.may_be_state and self.workers == 0
        return (
            in_one_process or self.sharing is Sharing.ONE_INSTANCE or self.vector_size is not None
        )

    def simulator(
        self, num_envs: int, expected_steps: int, cores: int, shared_process: bool = False
    ) -> Simulator:
        """Open environments on the host. In place of a JAX version, they are Gymnasium's own."""
        start = partial(
            open_simulator,
            self.source,
            num_envs,
            workers=self.workers,
            timeout=self.timeout,
            cores=cores,
            expected_steps=expected_steps,
            backend="gymnasium" if self.backend == "compiled" else self.backend,
            shared_process=shared_process,
            info=self.info,
            known=self.contract,
        )
        if self.max_default_envs and (num_envs > 1 or shared_process):
            name = self.source.name
            start = partial(open_apart, start, name, self.sharing, num_envs, self.workers)
        simulator = start() if self.source.id else main_thread.call(start)
        simulator.on_main_thread = simulator.calls_python and not self.source.id
        simulator.mask_parts = self.task.mask_parts
        return simulator

    def episode_length(self, most: int) -> int | None:
        """Return the steps of one episode of random play, or None if it has more than `most`."""
        for tried, length in self._lengths.items():
            if length or tried >= most:
                return length if length and length <= most else None
        self._lengths[most] = self._random_episode(most)
        return self._lengths[most]

    def _random_episode(self, cap: int) -> int | None:
        try:
            if self.compiled and not self.source.id:
                build = jax.jit(lambda bits: Flat.from_tree(random_agent(self.task, as_key(bits))))
                player = CompiledPlayer(self.compiled, self.task, 1)
                played = player.play(build(np.zeros(2, np.uint32)), 1, 0, cap)
            else:
                host = replace(self, backend="gymnasium", workers=self.workers or 0)
                with host.simulator(1, 0, 1) as simulator:
                    played = play_on_host(simulator.random_actions, simulator, 1, 0, cap)
        except InputError, RunError:  # training will meet the fault, and say where
            return 1
        return None if played.capped else int(played.lengths[0])
