"""An environment as a command was given it, and the way in which it will run."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import gymnasium as gym

from steadygrad.envs.backends import envpool_pays, open_simulator
from steadygrad.envs.classic import TWINS
from steadygrad.envs.compiled import AsGymnasium, CompiledEnv, read_task
from steadygrad.envs.simulator import Simulator
from steadygrad.envs.source import EnvSource
from steadygrad.errors import InputError
from steadygrad.policies.task import Task
from steadygrad.user_code import load_module

Backend = Literal["auto", "compiled", "envpool", "gymnasium"]


@dataclass(frozen=True, eq=False)
class Environment:
    source: EnvSource
    backend: Literal["compiled", "envpool", "gymnasium"]
    task: Task
    compiled: CompiledEnv | None  # None if it runs on the host
    code: tuple[Any, ...] = ()  # the user's own definitions that it comes from
    own_copies: int | None = None  # a vector environment decides how many there are
    workers: int | None = None  # None leaves it to a timing
    timeout: float = 300

    @classmethod
    def find(
        cls,
        env: Any,
        env_args: Mapping[str, Any] | None = None,
        backend: Backend = "auto",
        workers: int | None = None,
        expected_steps: int = 0,
    ) -> Self:
        """Make the environment once, to learn its task and to fail early."""
        if backend not in get_args(Backend):
            raise InputError(f"The backend is {backend!r}. Use {', '.join(get_args(Backend))}.")
        if isinstance(env, CompiledEnv):  # it has no state of its own, so one object will do
            instance = env
            source = dataclasses.replace(
                EnvSource.of(type(env), env_args), factory=lambda: instance
            )
        else:
            source = EnvSource.of(env, env_args)

        probe = source.make()
        location = source.name.rpartition(":")[0]
        named_by = load_module(location) if location else source.factory
        code = () if source.id else (named_by, type(getattr(probe, "unwrapped", probe)))
        compiled = probe if isinstance(probe, CompiledEnv) else _twin(source, probe)
        if isinstance(probe, CompiledEnv):
            source, workers = dataclasses.replace(source, factory=lambda **_: AsGymnasium(probe)), 0
        elif hasattr(probe, "close"):
            probe.close()

        if compiled is not None and backend in ("auto", "compiled"):
            return cls(source, "compiled", read_task(compiled), compiled, code, workers=workers)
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
            own_copies = simulator.copies if fixed else None
        return cls(source, backend, task, None, code, own_copies, workers)

    def simulator(
        self, copies: int, expected_steps: int, cores: int, shared_process: bool = False
    ) -> Simulator:
        """Copies on the host. For a compiled twin, they are Gymnasium's own."""
        return open_simulator(
            self.source,
            copies,
            workers=self.workers,
            timeout=self.timeout,
            cores=cores,
            expected_steps=expected_steps,
            backend="gymnasium" if self.backend == "compiled" else self.backend,
            shared_process=shared_process,
        )


def _twin(source: EnvSource, env: Any) -> CompiledEnv | None:
    """The compiled form of a registered environment, if it honours every argument."""
    if source.id is None or source.protocol:
        return None
    if isinstance(env.unwrapped, AsGymnasium):
        return None if "max_episode_steps" in source.args else env.unwrapped.compiled
    twin, spec = TWINS.get(env.spec.entry_point), env.spec
    if twin is None or spec.additional_wrappers:
        return None
    args = spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    known = {field.name for field in dataclasses.fields(twin)}
    plain = all(isinstance(value, int | float | None) for value in args.values())
    return twin(**args) if args.keys() <= known and plain else None
