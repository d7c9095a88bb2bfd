"""Running statistics that put observations and rewards on a standard scale."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

CLIP = 10.0
_WORD = 2**30


class Count(NamedTuple):
    """An exact count in two 32-bit words. One word overflows within an hour of training."""

    words: Int[Array, "2"]

    @classmethod
    def of(cls, count: int) -> Self:
        return cls(np.array(divmod(count, _WORD), np.int32))  # type: ignore[arg-type]

    def plus(self, more: Int[Array, ""] | int) -> Self:
        low = self.words[1] + jnp.asarray(more, jnp.int32)
        return type(self)(jnp.stack([self.words[0] + low // _WORD, low % _WORD]))

    def reached(self, other: Self) -> Bool[Array, ""]:
        high, low = self.words - other.words
        return (high > 0) | ((high == 0) & (low >= 0))

    def approximately(self) -> Float[Array, ""]:
        high, low = self.words.astype(jnp.float32)
        return high * _WORD + low


class Moments(NamedTuple):
    """The mean and population variance of every row seen so far."""

    seen: Count
    mean: Float[Array, " features"]
    variance: Float[Array, " features"]

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(Count.of(0), jnp.zeros(features, jnp.float32), jnp.zeros(features, jnp.float32))

    def including(self, rows: Float[Array, "rows features"], valid: Bool[Array, " rows"]) -> Self:
        """Merge in a batch, by the pairwise formula of Chan, Golub and LeVeque (1979)."""
        count = valid.sum()
        # Measuring from a real row keeps a constant feature's variance at exactly 0.
        origin = rows[jnp.argmax(valid)]
        offsets = jnp.where(valid[:, None], rows - origin[None], 0)
        weights = valid.astype(jnp.float32) / jnp.maximum(count, 1)
        batch_offset = weights @ offsets
        batch_variance = weights @ (offsets - batch_offset[None]) ** 2

        seen = self.seen.plus(count)
        share = count / jnp.maximum(seen.approximately(), 1)
        shift = origin - self.mean + batch_offset
        within = self.variance + share * (batch_variance - self.variance)
        between = share * (1 - share) * shift * shift
        return type(self)(seen, self.mean + share * shift, within + between)

    def standardize(self, rows: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        """Rows with mean 0 and deviation 1. Before any data, they pass through unchanged."""
        # No epsilon is added, because a fixed one would flatten features on a tiny scale.
        inverse = jnp.where(self.variance > 0, self.variance, 1) ** -0.5
        batch_axes = tuple(range(rows.ndim - 1))
        mean, inverse = (jnp.expand_dims(x, batch_axes) for x in (self.mean, inverse))
        return jnp.clip((rows - mean) * inverse, -CLIP, CLIP)

    def unstandardize(self, rows: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        """The inverse, apart from what was clipped."""
        return (
            rows * jnp.sqrt(jnp.where(self.variance > 0, self.variance, 1))[None] + self.mean[None]
        )

    def magnitude(self) -> Float[Array, ""]:
        """The root mean square of a single feature, or 1 while nothing but 0 has been seen."""
        square = (self.variance + self.mean**2)[0]
        return jnp.sqrt(jnp.where(square > 0, square, 1))


class Normalizers(NamedTuple):
    """None where the recipe leaves that quantity as it is."""

    observations: Moments | None
    returns: Moments | None

    @property
    def reward_unit(self) -> Float[Array, ""] | float:
        """The raw reward that the learner sees as 1."""
        return 1.0 if self.returns is None else self.returns.magnitude()
