"""What a policy must know about its environment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool

from steadygrad.spaces.layout import Arrays, Layout
from steadygrad.spaces.masks import mask_from, mask_parts
from steadygrad.spaces.parts import LARGEST_REAL_BOUND

READING = "largest_bound", "pads_images", "finds_masks"


@dataclass(frozen=True)
class Task:
    observations: Layout
    actions: Layout
    masked: bool = False  # whether a mask comes beside each observation
    time_limit: int | None = None

    # How a policy reads the spaces. A stored policy keeps the values that it was trained with.
    largest_bound: float = LARGEST_REAL_BOUND
    pads_images: bool = True  # so that convolutions reach the last rows and columns
    finds_masks: bool = True  # under an observation's key action_mask

    @cached_property
    def mask_parts(self) -> tuple[int, ...]:
        """The parts of an observation that hold the action mask, if that is where it is."""
        if self.masked or not self.finds_masks:
            return ()
        return mask_parts(self.observations.parts, self.actions.parts)

    def legal(self, observation: Any, mask: Any) -> Bool[Any, "*batch options"] | None:
        """Return the options that both the observation and `mask` allow, or None for all."""
        if not self.mask_parts:
            return mask
        within = mask_from(observation, self.observations.parts, self.mask_parts)
        return within if mask is None else within & mask

    def read_like(self, other: Self) -> Self:
        """Return this task with the other's way of reading the spaces, for that one's policy."""
        return replace(self, **{name: getattr(other, name) for name in READING})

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
        return layouts | {name: getattr(self, name) for name in ("masked", "time_limit", *READING)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        layouts = Layout.from_json(data["observations"]), Layout.from_json(data["actions"])
        return cls(*layouts, data["masked"], data["time_limit"], *(data[key] for key in READING))
