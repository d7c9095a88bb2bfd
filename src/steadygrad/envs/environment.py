"""An environment as a command was given it, and the way in which it will run."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Self, get_args

import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.registration import load_env_creator

from steadygrad.envs.host import main_thread
from steadygrad.envs.host.backends import envpool_pays, open_simulator, random_actions
from steadygrad.envs.host.in_process import InProcess
from steadygrad.envs.host.simulator import Simulator, Step
from steadygrad.envs.host.vector import VectorAdapter
from steadygrad.envs.jax.base import AsGymnasium, CompiledEnv, read_task
from steadygrad.envs.jax.classic import JAX_VERSIONS
from steadygrad.envs.player import CompiledPlayer, play_on_host
from steadygrad.envs.sharing import Finding, Sharing, find_sharing
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError, RunError
from steadygrad.policies.agent import Architecture
from steadygrad.policies.flat import Flat
from steadygrad.randomness import as_key
from steadygrad.spaces.layout import Arrays
from steadygrad.spaces.task import Task
from steadygrad.user_code.fingerprints import fingerprints, names_a_file
from steadygrad.user_code.loading import load_module, load_object

Backend = Literal["auto", "compiled", "envpool", "gymnasium"]

MOST_PLAYING = 16
# Where each environment needs a process of its own: how many by default, and at most.
USUAL_PROCESSES, MOST_PROCESSES = 8, 128


@dataclass(frozen=True, eq=False)
class Environment:
    source: EnvSource
    backend: Literal["compiled", "envpool", "gymnasium"]
    task: Task
    compiled: CompiledEnv | None  # None if it runs on the host
    code: tuple[Any, ...] = ()  # the user's own definitions that it comes from
    own_envs: int | None = None  # a vector environment decides how many there are
    workers: int | None = None  # None leaves it to a timing
    timeout: float = 300
    finding: Finding = Finding(Sharing.NOTHING)  # noqa: RUF009
    can_cut: bool = True  # whether one environment's episode can be ended early
    # Hashes of all that can be seen of the user's code and data. None if there is none.
    inputs: dict[str, str] | None = None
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
    ) -> Self:
        """Make the environment, to learn its task and to fail early."""
        if backend not in get_args(Backend):
            raise InputError(f"The backend is {backend!r}. Use {', '.join(get_args(Backend))}.")
        if isinstance(env, CompiledEnv):  # it has no state of its own, so one object will do
            instance = env
            source = dataclasses.replace(
                EnvSource.parse(type(env), env_args), factory=lambda: instance
            )
        else:
            source = EnvSource.parse(env, env_args)

        location = source.name.rpartition(":")[0]
        named_by = load_module(location) if location else source.factory
        roots = {f"env_args.{name}": value for name, value in source.args.items()}
        if not source.id:
            roots["the environment"] = _definition(env)
        before = fingerprints(roots)
        found = cls._probed(source, named_by, backend, workers, expected_steps, timeout)
        if source.id and all(map(_is_plain, source.args.values())):
            return found
        # What the environment changes as it runs is its state, not something that it was given.
        inputs = {k: v for k, v in fingerprints(roots).items() if before.get(k, v) == v}
        for number, digest in enumerate(found.finding.behaviour, 1):
            inputs[f"what the environment does in trial {number}"] = digest
        return dataclasses.replace(found, inputs=inputs)

    @classmethod
    def _probed(
        cls,
        source: EnvSource,
        named_by: Any,
        backend: Backend,
        workers: int | None,
        expected_steps: int,
        timeout: float,
    ) -> Self:
        probe = source.make()
        code = () if source.id else (named_by, type(getattr(probe, "unwrapped", probe)))
        compiled = probe if isinstance(probe, CompiledEnv) else _twin(source, probe)
        if isinstance(probe, CompiledEnv):
            source, workers = dataclasses.replace(source, factory=lambda **_: AsGymnasium(probe)), 0
        elif hasattr(probe, "close"):
            probe.close()

        if compiled is not None and backend in ("auto", "compiled"):
            return cls(
                source, "compiled", read_task(compiled), compiled, code, None, workers, timeout
            )
        if backend == "compiled":
            raise InputError(
                f"{source.name} has no compiled twin{' with these arguments' * bool(source.args)}. "
                "Leave the backend on auto."
            )
        if backend == "auto":
            pays = workers is None and envpool_pays(source, expected_steps)
            backend = "envpool" if pays else "gymnasium"
        with open_simulator(
            source, 1, workers=0, cores=1, expected_steps=0, backend=backend
        ) as simulator:
            task = Task(
                simulator.observations, simulator.actions, simulator.masked, simulator.time_limit
            )
            fixed = isinstance(probe, gym.vector.VectorEnv) and not source.protocol
            own_envs = simulator.num_envs if fixed else None
            can_cut = simulator.can_cut

        finding = Finding(Sharing.NOTHING)
        if fixed:
            _check_subenvs(source, probe)
        elif not (source.id or source.protocol or isinstance(probe, CompiledEnv)):
            with suppress(RunError):  # training will meet the fault, and say where
                finding = find_sharing(source, partial(_in_one_process, workers, timeout))
        if finding.sharing in (Sharing.GENERATORS, Sharing.STATE, Sharing.UNKNOWN):
            source = dataclasses.replace(source, uses_global_generators=True)
        return cls(source, backend, task, None, code, own_envs, workers, timeout, finding, can_cut)

    @property
    def usual_envs(self) -> int | None:
        """The most environments to make when the user has not said, if there is such a limit."""
        if self.finding.sharing is Sharing.ONE_INSTANCE:
            return 1
        return USUAL_PROCESSES if self.finding.sharing in (Sharing.STATE, Sharing.UNKNOWN) else None

    def envs_for(self, episodes: int) -> int:
        """How many environments to make on the host, to play that many whole episodes."""
        return self.own_envs or min(episodes, self.usual_envs or MOST_PLAYING)

    @property
    def one_seed_at_a_time(self) -> bool:
        """Whether the instances of two seeds could be in each other's way."""
        apart = self.finding.sharing in (Sharing.STATE, Sharing.UNKNOWN) and self.workers == 0
        return apart or self.finding.sharing is Sharing.ONE_INSTANCE or self.own_envs is not None

    def simulator(
        self, num_envs: int, expected_steps: int, cores: int, shared_process: bool = False
    ) -> Simulator:
        """Environments on the host. For a compiled twin, they are Gymnasium's own."""
        start = partial(
            open_simulator,
            self.source,
            num_envs,
            timeout=self.timeout,
            cores=cores,
            expected_steps=expected_steps,
            backend="gymnasium" if self.backend == "compiled" else self.backend,
            shared_process=shared_process,
        )
        if self.source.id:
            simulator = start(workers=self.workers)
        elif self.usual_envs and (num_envs > 1 or shared_process):
            simulator = main_thread.call(partial(self._in_own_processes, start, num_envs))
        else:
            simulator = main_thread.call(partial(_for_users_code, start, self.workers))
        simulator.mask_parts = self.task.mask_parts
        return simulator

    def episode_length(self, most: int) -> int | None:
        """The steps of one episode of random play, or None if it goes on for more than `most`."""
        for tried, length in self._lengths.items():
            if length or tried >= most:
                return length if length and length <= most else None
        self._lengths[most] = self._random_episode(most)
        return self._lengths[most]

    def _random_episode(self, cap: int) -> int | None:
        try:
            if self.compiled and not self.source.id:
                linear = Architecture(self.task, "mlp", (), (), "tanh", False, "none", False, False)
                agent = jax.jit(
                    lambda: Flat.from_tree(linear.build(as_key(np.zeros(2, np.uint32))))
                )()
                played = CompiledPlayer(self.compiled, self.task, 1).play(agent, 1, 0, cap)
            else:
                host = dataclasses.replace(self, backend="gymnasium", workers=self.workers or 0)
                with host.simulator(1, 0, 1) as simulator:

                    def act(now: Step, rng: np.random.Generator) -> Arrays:
                        return random_actions(simulator.actions, simulator.num_envs, now.mask, rng)

                    played = play_on_host(act, simulator, 1, 0, cap)
        except (InputError, RunError):  # training will meet the fault, and say where
            return 1
        return None if played.capped else int(played.lengths[0])

    def _in_own_processes(self, start: partial[Simulator], num_envs: int) -> Simulator:
        """One process for each instance. Without evidence that they share, it is only a wish."""
        name, certain = self.source.name, self.finding.sharing is not Sharing.UNKNOWN
        problem = (
            f"Instances of {name} share {self.finding.sharing.value}, so each needs a process of "
            "its own, or else envs=1."
        )
        if certain and self.workers == 0:
            raise InputError(f"{problem} Leave out --workers 0.")
        if certain and num_envs > MOST_PROCESSES:
            raise InputError(f"{problem} Use at most {MOST_PROCESSES} environments.")
        if certain or (self.workers is None and num_envs <= MOST_PROCESSES):
            try:
                return start(workers=num_envs)
            except (InputError, RunError) as error:
                if certain:
                    raise type(error)(f"{problem} {error}") from error
        return _for_users_code(start, self.workers)


def _definition(env: Any) -> Any:
    """The class, function or registration that the user named."""
    if not isinstance(env, str):
        return env
    name = env.rpartition(":")[2]
    if name not in gym.registry:
        return load_object(env)
    spec = gym.registry[name]
    with suppress(Exception):  # making it will say why
        return spec, load_env_creator(spec.entry_point)  # type: ignore[arg-type]
    return spec


def _is_plain(value: Any) -> bool:
    """Whether an argument is all there is to know: no object, and no file."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | None) or (type(value) is str and not names_a_file(value))


def _for_users_code(start: partial[Simulator], workers: int | None) -> Simulator:
    simulator = start(workers=workers)
    simulator.on_main_thread = isinstance(simulator, InProcess | VectorAdapter)
    return simulator


def _in_one_process(
    workers: int | None, timeout: float, source: EnvSource, num_envs: int
) -> Simulator:
    """A worker's, if the user asks for workers: that is where a crash or a hang is caught."""
    workers = min(workers or 0, 1)
    return open_simulator(
        source, num_envs, workers=workers, timeout=timeout, cores=1, expected_steps=0
    )


def _check_subenvs(source: EnvSource, vector: gym.vector.VectorEnv) -> None:
    """A SyncVectorEnv keeps its sub-environments in one process, where we cannot part them."""
    if isinstance(core := vector.unwrapped, gym.vector.SyncVectorEnv) and core.num_envs > 1:
        first = dataclasses.replace(source, factory=core.env_fns[0], args={})
        try:
            sharing = find_sharing(first, partial(_in_one_process, 0, 0)).sharing
        except (InputError, RunError):  # such as a function that hands out one object
            return
        if sharing is Sharing.STATE:
            raise InputError(
                f"The environments in {source.name}'s SyncVectorEnv share state, and would corrupt "
                "each other. Use an AsyncVectorEnv, or a factory of single environments."
            )


def _twin(source: EnvSource, env: Any) -> CompiledEnv | None:
    """The compiled form of a registered environment, if it honours every argument."""
    if source.id is None or source.protocol:
        return None
    if isinstance(env.unwrapped, AsGymnasium):
        return None if "max_episode_steps" in source.args else env.unwrapped.compiled
    twin, spec = JAX_VERSIONS.get(env.spec.entry_point), env.spec
    if twin is None or spec.additional_wrappers:
        return None
    args = spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    known = {field.name for field in dataclasses.fields(twin)}
    plain = all(isinstance(value, int | float | None) for value in args.values())
    return twin(**args) if args.keys() <= known and plain else None
