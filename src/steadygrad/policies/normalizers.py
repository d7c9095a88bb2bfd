"""Running statistics that put observations and rewards on a standard scale."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from steadygrad.spaces.parts import FLOAT32_MAX

LINEAR_RANGE = 10.0  # deviations; beyond it, a standardised number grows as a logarithm
# A value is an outlier if it is further from the mean than both of these. Closer limits would take
# in real values, such as those of a joint that mostly rests at its stop.
OUTLIER_SPREADS, OUTLIER_DEVIATIONS = 300, 10
# It then counts as lying at the larger of these distances. By the second, outliers that come more
# often than 1 in 16 widen the deviation until it covers them.
CAPPED_SPREADS, CAPPED_DEVIATIONS = 30, 4
RARE_VALUE = 4  # the standardised size of a value that seldom interrupts a constant
_WORD = 2**30


class Count(NamedTuple):
    """An exact count in two 32-bit words. One word overflows within an hour of training."""

    words: Int[Array, "2"]

    @classmethod
    def from_int(cls, count: int) -> Self:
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


class Spread(NamedTuple):
    """The geometric mean of a feature's distances from its median, leaving out those of 0.

    Outliers hardly move it, and it does not shrink for a feature that is nearly always the same.
    """

    seen: Float[Array, " features"]
    mean_log: Float[Array, " features"]

    @property
    def size(self) -> Float[Array, " features"]:
        return jnp.where(self.seen > 0, jnp.exp(self.mean_log), 0)

    def update(self, distances: Float[Array, "rows features"]) -> Self:
        count = self.seen + (distances > 0).sum(0)
        changes = jnp.where(distances > 0, jnp.log(distances) - self.mean_log[None], 0)
        return type(self)(count, self.mean_log + changes.sum(0) / jnp.maximum(count, 1))


class Moments(NamedTuple):
    """The mean and population deviation of every row seen so far.

    With a `spread`, an outlier counts as a much nearer value, and `standardize` keeps all values
    apart. Without it, all count in full and `standardize` clips.
    """

    seen: Count
    mean: Float[Array, " features"]
    deviation: Float[Array, " features"]  # a variance would overflow float32 from values of 1e19
    spread: Spread | None = None

    @classmethod
    def empty(cls, features: int, robust: bool = False) -> Self:
        zeros = jnp.zeros(features, jnp.float32)
        return cls(Count.from_int(0), zeros, zeros, Spread(zeros, zeros) if robust else None)

    @property
    def variance(self) -> Float[Array, " features"]:
        return self.deviation**2

    @property
    def scale(self) -> Float[Array, " features"]:
        """What `standardize` divides by. An epsilon would flatten features on a tiny scale."""
        scale = self.deviation
        if self.spread is not None:
            scale = jnp.maximum(scale, self.spread.size / RARE_VALUE)
        return jnp.where(scale > 0, scale, 1)

    def update(self, rows: Float[Array, "rows features"], valid: Bool[Array, " rows"]) -> Self:
        """Merge in a batch, by the pairwise formula of Chan, Golub and LeVeque (1979)."""
        count, spread = valid.sum(), self.spread
        # Measuring from a real value keeps a constant feature's deviation at exactly 0.
        pivot = rows[jnp.argmax(valid)]
        if spread is not None:
            pivot = _median_of_nine(rows, valid)
            spread = spread.update(jnp.where(valid[:, None], jnp.abs(rows - pivot[None]), 0))
            centre = jnp.where(self.seen.approximately() > 0, self.mean, pivot)
            limit = jnp.maximum(OUTLIER_SPREADS * spread.size, OUTLIER_DEVIATIONS * self.deviation)
            cap = jnp.maximum(CAPPED_SPREADS * spread.size, CAPPED_DEVIATIONS * self.deviation)

            def capped(row: Float[Array, " features"]) -> Float[Array, " features"]:
                is_outlier = (limit > 0) & (jnp.abs(row - centre) > limit)
                return jnp.where(is_outlier, jnp.clip(row, centre - cap, centre + cap), row)

            pivot, rows = capped(pivot), jax.vmap(capped)(rows)
        offsets = jnp.where(valid[:, None], rows - pivot[None], 0)

        # In this unit no square overflows or vanishes.
        unit = jnp.maximum(jnp.abs(offsets).max(0), self.deviation)
        unit = jnp.maximum(unit, jnp.abs(pivot - self.mean))
        unit = jnp.where(unit > 0, unit, 1)
        offsets, weights = offsets / unit[None], valid.astype(jnp.float32) / jnp.maximum(count, 1)
        batch_offset = weights @ offsets
        batch_variance = weights @ (offsets - batch_offset[None]) ** 2

        seen = self.seen.plus(count)
        share = count / jnp.maximum(seen.approximately(), 1)
        shift = pivot - self.mean + unit * batch_offset
        within = (1 - share) * (self.deviation / unit) ** 2 + share * batch_variance
        between = share * (1 - share) * (shift / unit) ** 2
        deviation = unit * jnp.sqrt(within + between)
        return type(self)(seen, self.mean + share * shift, deviation, spread)

    def standardize(self, rows: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        """Rows with mean 0 and deviation 1. Before any data, they pass through unchanged."""
        batch_axes = tuple(range(rows.ndim - 1))
        mean, scale = (jnp.expand_dims(x, batch_axes) for x in (self.mean, self.scale))
        standard = (rows - mean) / scale
        clipped = jnp.clip(standard, -LINEAR_RANGE, LINEAR_RANGE)
        if self.spread is None:
            return clipped
        excess = jnp.minimum(jnp.abs(standard - clipped), FLOAT32_MAX / 4)
        return clipped + clipped / LINEAR_RANGE * jnp.log(1 + excess)

    def unstandardize(self, rows: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
        """The inverse, apart from anything that was clipped."""
        if self.spread is not None:
            clipped = jnp.clip(rows, -LINEAR_RANGE, LINEAR_RANGE)
            rows = clipped + clipped / LINEAR_RANGE * jnp.expm1(jnp.abs(rows - clipped))
        return rows * self.scale[None] + self.mean[None]

    def magnitude(self) -> Float[Array, ""]:
        """The root mean square of a single feature, or 1 while nothing but 0 has been seen."""
        size = jnp.hypot(self.mean[0], self.deviation[0])
        return jnp.where(size > 0, size, 1)


class Normalizers(NamedTuple):
    """None where the recipe leaves that quantity as it is."""

    observations: Moments | None
    returns: Moments | None
    peaks: UInt8[Array, " images"] | None = None  # the largest byte seen in each image
    # For each part of an observation that float32 cannot hold: what to subtract before it must.
    origins: tuple[Float[Array, "..."] | None, ...] | None = None

    @property
    def reward_unit(self) -> Float[Array, ""] | float:
        """The raw reward that the learner sees as 1."""
        return 1.0 if self.returns is None else self.returns.magnitude()


def _median_of_nine(
    rows: Float[Array, "rows features"], valid: Bool[Array, " rows"]
) -> Float[Array, " features"]:
    """Tukey's ninther of evenly spaced valid rows. A true median would need a sort."""
    ranks = (2 * jnp.arange(9) + 1) * valid.sum() // 18
    chosen = rows[(jnp.cumsum(valid)[None] <= ranks[:, None]).sum(1).clip(max=len(rows) - 1)]
    for _ in range(2):
        a, b, c = jnp.split(chosen, 3)
        chosen = jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))
    return chosen[0]
