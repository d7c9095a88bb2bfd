"""The actor and critic networks, and the agent that they make with their normalisers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from steadygrad.policies import actions
from steadygrad.policies.distributions import IMPOSSIBLE, Distribution
from steadygrad.policies.memory import (
    CELLS,
    FrameStack,
    Recurrent,
    UserCell,
    frame_size,
    memory_size,
    stack_frames,
    step,
)
from steadygrad.policies.networks import Grid, Karpathy, Network
from steadygrad.policies.normalizers import Moments, Normalizers
from steadygrad.policies.observations import Inputs, Observation, encode, numbers
from steadygrad.policies.user_networks import NetworkFactory, UserNetwork
from steadygrad.randomness import split
from steadygrad.rollout import Action
from steadygrad.spaces.task import Task

AnyNetwork = Network | Karpathy | UserNetwork | Recurrent | FrameStack
Mask = Bool[Array, "rows options"] | None

# A small last layer starts the policy nearly the same in every state.
ACTOR_HEAD_GAIN = 0.01


class Actor(eqx.Module):
    """Its network gives the means, then the logits, then the value if the trunk is shared."""

    network: AnyNetwork
    log_std: Float[Array, " dimensions"]
    task: Task = eqx.field(static=True)

    def __call__(self, inputs: Inputs, mask: Mask = None) -> Distribution:
        return self.distribution(self.network(inputs), mask)

    def with_std(self, std: Float[Array, ""] | float) -> Actor:
        return replace(self, log_std=jnp.full_like(self.log_std, jnp.log(std)))

    def distribution(self, outputs: Float[Array, "rows outputs"], mask: Mask) -> Distribution:
        mean = outputs[:, : self.task.dimensions]
        logits = outputs[:, self.task.dimensions : self.task.noise_size]
        if mask is not None:
            logits = jnp.where(mask, logits, IMPOSSIBLE)
        log_std = jnp.broadcast_to(self.log_std, mean.shape)
        logits = actions.by_choice(self.task, logits, IMPOSSIBLE)
        return Distribution(mean, log_std, logits).normalized()


class Decision(NamedTuple):
    command: tuple[Shaped[Array, "rows ..."], ...]  # the action as the environment takes it
    action: Action
    policy: Distribution
    value: Float[Array, " rows"] | None  # a shared trunk gives it at no cost
    memory: Float[Array, "rows size"] | None  # for the next step, if the actor has one


class Agent(NamedTuple):
    """Everything that it takes to act and to predict returns."""

    actor: Actor
    critic: AnyNetwork | None  # the actor's own network if the trunk is shared
    normalizers: Normalizers

    @property
    def memory_size(self) -> int:
        """How many numbers the actor carries from one step to the next."""
        return memory_size(self.actor.network)

    def encode(self, observation: Observation) -> Inputs:
        return encode(self.actor.task.observations, self.normalizers, observation)

    def decide(
        self,
        observation: Observation,
        mask: Mask,
        noise: Float[Array, "rows noise"],
        memory: Float[Array, "rows size"] | None = None,
    ) -> Decision:
        task = self.actor.task
        outputs, memory = step(self.actor.network, self.encode(observation), memory)
        policy = self.actor.distribution(outputs, task.legal(observation, mask))
        action = actions.sample(task, policy, noise)
        value = outputs[:, -1] if outputs.shape[1] > task.noise_size else None
        return Decision(actions.to_environment(task, action), action, policy, value, memory)

    def value(self, inputs: Inputs) -> Float[Array, " rows"]:
        """The predicted return, in units of `normalizers.reward_unit`."""
        if self.critic is None:
            return jnp.zeros(len(inputs.vector), jnp.float32)
        return self.critic(inputs)[:, -1]


@dataclass(frozen=True)
class Architecture:
    """The shape of an agent: enough to rebuild it around stored weights."""

    task: Task
    network: str | NetworkFactory = "mlp"
    hidden: tuple[int, ...] = (64, 64)
    critic_hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    layer_norm: bool | Literal["critic"] = False
    critic: Literal["none", "separate", "shared"] = "separate"
    normalize_observations: bool | Literal["clipped"] = True
    normalize_rewards: bool = True
    memory: str | Callable[..., Any] | None = None  # the name of a cell, or the user's factory
    memory_size: int = 64
    frame_stack: int = 1

    @property
    def own_code(self) -> Any:
        """The user's network or cell, which a stored policy must be given again."""
        return next(filter(callable, (self.network, self.memory)), None)

    def build(self, key: PRNGKeyArray, init_std: Float[Array, ""] | float = 1.0) -> Agent:
        task, (actor_key, critic_key) = self.task, split(key)
        outputs = task.noise_size + (self.critic == "shared")
        network = self._network(
            self.hidden, outputs, actor_key, self.layer_norm is True, ACTOR_HEAD_GAIN
        )
        critic = network if self.critic == "shared" else None
        if self.critic == "separate":
            critic = self._network(self.critic_hidden, 1, critic_key, bool(self.layer_norm), 1.0)

        log_std = jnp.full(task.dimensions, jnp.log(init_std), jnp.float32)
        return Agent(Actor(network, log_std, task), critic, self._normalizers())

    def _normalizers(self) -> Normalizers:
        task, robust = self.task, self.normalize_observations is True
        parts = task.observations.parts
        features = numbers(task.observations, task.blank_observation()).size  # type: ignore[arg-type]
        images = sum(part.kind == "image" for part in parts)
        origins = tuple(
            jnp.zeros(part.shape, jnp.float32)
            if part.host_dtype != part.stored_dtype and index not in task.mask_parts
            else None
            for index, part in enumerate(parts)
        )
        return Normalizers(
            Moments.empty(features, robust) if self.normalize_observations and features else None,
            Moments.empty(1) if self.normalize_rewards else None,
            jnp.zeros(images, jnp.uint8) if robust and images else None,
            origins if robust and any(origin is not None for origin in origins) else None,
        )

    def _grids(self) -> tuple[Grid, ...]:
        """Where there is no image, a CNN reads the grids of numbers."""
        if self.network != "cnn" or self.task.has_images:
            return ()
        boxes = [part for part in self.task.observations.parts if part.kind == "box"]
        starts = accumulate((part.size for part in boxes), initial=0)
        return tuple(grid for grid in zip(boxes, starts, strict=False) if grid[0].is_grid)

    def _network(
        self, hidden: tuple[int, ...], outputs: int, key: PRNGKeyArray, norm: bool, gain: float
    ) -> AnyNetwork:
        example = encode(self.task.observations, None, self.task.blank_observation(1))  # type: ignore[arg-type]
        if self.memory:
            options: Any = {"activation": self.activation, "layer_norm": norm, "head_gain": gain}
            return self._recurrent(
                example, hidden, key, partial(Network, outputs=outputs, **options)
            )
        if self.frame_stack == 1:
            return self._feed_forward(example, hidden, outputs, key, norm, gain)
        size = (self.frame_stack - 1) * frame_size(example)
        stacked, _ = stack_frames(example, jnp.zeros((1, size), jnp.float32))
        return FrameStack(self._feed_forward(stacked, hidden, outputs, key, norm, gain), size)

    def _recurrent(
        self,
        example: Inputs,
        hidden: tuple[int, ...],
        key: PRNGKeyArray,
        decoder: Callable[..., Network],
    ) -> Recurrent:
        keys, size = split(key, 3), self.memory_size
        width, *later = hidden or (size,)
        make: Any = (
            partial(UserCell, self.memory) if callable(self.memory) else CELLS[str(self.memory)]
        )
        both = Inputs(jnp.zeros((1, width + size), jnp.float32), ())
        return Recurrent(
            self._feed_forward(example, (), width, keys[0], False, 1.0),
            make(width, size, keys[1]),
            decoder(both, tuple(later), key=keys[2]),
            self.activation,
            2 * size if self.memory == "lstm" else size,
        )

    def _feed_forward(
        self,
        example: Inputs,
        hidden: tuple[int, ...],
        outputs: int,
        key: PRNGKeyArray,
        norm: bool,
        gain: float,
    ) -> AnyNetwork:
        if callable(self.network):
            return UserNetwork(self.network, example, outputs, key)
        if self.network == "karpathy":
            return Karpathy(example, hidden[0], outputs, key)
        return Network(
            example,
            hidden,
            outputs,
            key,
            activation=self.activation,
            layer_norm=norm,
            convolutions=self.network == "cnn",
            padded=self.task.pads_images,
            grids=self._grids(),
            head_gain=gain,
        )
