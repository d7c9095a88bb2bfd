"""The shape of a batch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """`horizon` steps of each copy or, with `whole_episodes`, one episode of at most that many."""

    copies: int
    horizon: int
    whole_episodes: bool

    @property
    def divisor(self) -> int:
        """The size of a batch, in a unit that the actions cannot change."""
        return self.copies if self.whole_episodes else self.copies * self.horizon
