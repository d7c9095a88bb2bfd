"""The inputs and outputs of an exported policy."""

from dataclasses import dataclass
from typing import Self

from steadygrad.spaces.layout import Layout
from steadygrad.spaces.task import Task

BATCH = "batch"


@dataclass(frozen=True)
class Port:
    """One input or output of the model."""

    name: str
    dtype: str
    shape: tuple[str | int, ...]
    path: (
        tuple[str | int, ...] | None
    )  # the keys of its part in the space; None for a mask or memory
    meaning: str


@dataclass(frozen=True)
class Ports:
    inputs: list[Port]
    outputs: list[Port]

    @classmethod
    def from_task(cls, task: Task, memory_size: int) -> Self:
        inputs, shape = _ports("observation", task.observations), (BATCH, task.actions.options)
        if task.masked:
            meaning = "true for each legal option, in order"
            inputs.append(Port("action_mask", "bool", shape, None, meaning))
        outputs, shape = _ports("action", task.actions), (BATCH, memory_size)
        if memory_size:
            meaning = "zeros at an episode's start, and then the step before's next_memory"
            inputs.append(Port("memory", "float32", shape, None, meaning))
            outputs.append(Port("next_memory", "float32", shape, None, "for the next step"))
        return cls(inputs, outputs)


def _ports(role: str, layout: Layout) -> list[Port]:
    names = [".".join(map(str, (role, *part.path))) for part in layout.parts]
    if len(set(names)) < len(names):  # a key has a dot in it
        names = [f"{name}.{number}" for number, name in enumerate(names)]
    return [
        Port(name, part.dtype, (BATCH, *part.shape), part.path, part.describe())
        for name, part in zip(names, layout.parts, strict=True)
    ]
