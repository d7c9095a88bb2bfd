"""What a policy must know about its environment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from steadygrad.policies.spaces import Arrays, Layout


@dataclass(frozen=True)
class Task:
    observations: Layout
    actions: Layout
    masked: bool = False
    time_limit: int | None = None

    @cached_property
    def dimensions(self) -> int:
        """The number of continuous actions."""
        return sum(part.size for part in self.actions.parts if part.kind == "box")

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options of each discrete action."""
        return tuple(size for part in self.actions.parts for size in part.sizes)

    @cached_property
    def noise_size(self) -> int:
        """How many random numbers one action takes."""
        return self.dimensions + self.actions.options

    @property
    def has_images(self) -> bool:
        return any(part.kind == "image" for part in self.observations.parts)

    def blank_observation(self, *batch: int) -> Arrays:
        return tuple(np.zeros(batch + p.shape, p.stored_dtype) for p in self.observations.parts)

    def blank_mask(self, *batch: int) -> Bool[np.ndarray, "*batch options"] | None:
        return np.ones((*batch, self.actions.options), bool) if self.masked else None

    def same_spaces(self, other: Self) -> bool:
        """Whether a policy for one task can act in the other. Observation bounds play no part."""

        def observed(task: Task) -> list[tuple[Any, ...]]:
            return [(p.path, p.kind, p.shape, p.sizes) for p in task.observations.parts]

        return observed(self) == observed(other) and self.actions == other.actions

    def to_json(self) -> dict[str, Any]:
        layouts = {"observations": self.observations.to_json(), "actions": self.actions.to_json()}
        return {**layouts, "masked": self.masked, "time_limit": self.time_limit}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        layouts = Layout.from_json(data["observations"]), Layout.from_json(data["actions"])
        return cls(*layouts, data["masked"], data["time_limit"])
