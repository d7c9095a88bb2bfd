"""The policy's distribution: independent Gaussian and categorical parts, either of them empty."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from steadygrad.policies.kernels import log_softmax
from steadygrad.rollout import Action

# The logit of an option that cannot be taken. Being finite, it keeps 0 · log 0 at 0.
IMPOSSIBLE = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(NamedTuple):
    mean: Float[Array, "*batch dimensions"]
    log_std: Float[Array, "*batch dimensions"]
    log_probabilities: Float[Array, "*batch choices options"]

    @property
    def std(self) -> Float[Array, "*batch dimensions"]:
        return jnp.exp(self.log_std)

    @property
    def probabilities(self) -> Float[Array, "*batch choices options"]:
        return jnp.exp(self.log_probabilities)

    def sample(
        self,
        normal: Float[Array, "*batch dimensions"],
        gumbel: Float[Array, "*batch choices options"],
    ) -> Action:
        """The action that this noise selects. Zero noise selects the most likely one."""
        choice = jnp.argmax(self.log_probabilities + gumbel, axis=-1).astype(jnp.int32)
        return Action(self.mean + self.std * normal, choice)

    def noise(self, action: Action) -> Float[Array, "*batch dimensions"]:
        """ξ in a = μ + σξ."""
        return (action.continuous - self.mean) * jnp.exp(-self.log_std)

    def log_prob(self, action: Action) -> Float[Array, "*batch"]:
        gaussian = -0.5 * self.noise(action) ** 2 - self.log_std - _LOG_SQRT_2PI
        return gaussian.sum(-1) + chosen(self.log_probabilities, action)

    def expected(self, table: Float[Array, "*batch choices options"]) -> Float[Array, "*batch"]:
        """The mean of `chosen(table, action)` over the discrete actions."""
        return (self.probabilities * table).sum((-2, -1))

    def entropy(self) -> Float[Array, "*batch"]:
        gaussian = self.log_std + 0.5 + _LOG_SQRT_2PI
        return gaussian.sum(-1) - self.expected(self.log_probabilities)

    def kl(self, other: Self) -> Float[Array, "*batch"]:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) / other.std
        gaussian = 0.5 * (jnp.expm1(2 * log_ratio) + shift**2) - log_ratio
        return gaussian.sum(-1) + self.expected(self.log_probabilities - other.log_probabilities)

    def normalized(self) -> Self:
        """The distribution whose logits are this one's `log_probabilities`."""
        return self._replace(log_probabilities=log_softmax(self.log_probabilities))


def chosen(table: Float[Array, "*batch choices options"], action: Action) -> Float[Array, "*batch"]:
    """The sum, over the choices, of the table's entry for the option taken."""
    taken = jax.nn.one_hot(action.discrete, table.shape[-1], dtype=bool)
    return jnp.where(taken, table, 0).sum((-2, -1))
