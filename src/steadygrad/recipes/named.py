"""The named recipes. A name is only a set of defaults."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Named(NamedTuple):
    summary: str
    settings: dict[str, Any]
    env_args: Mapping[str, Any] = MappingProxyType({})
    otherwise: str | None = None  # the recipe that it is on discrete actions or pixels


_GAE = {"weight": "gae", "normalize": "standard"}

NAMED = {
    "reinforce": Named(
        "Rewards to go from whole episodes, one step a batch",
        {"weight": "to-go", "update": "plain", "batch_episodes": 2},
    ),
    "actor-critic": Named(
        "The TD error, with a step of actor and critic after every step of the environment",
        {"weight": "td", "update": "plain", "horizon": 1},
    ),
    "a2c": Named("GAE on short rollouts, one step a batch", {"weight": "gae", "update": "plain"}),
    "ppo": Named("GAE with the clipped objective", {**_GAE, "update": "clip"}),
    "ppo-kl": Named("GAE with an adaptive KL penalty", {**_GAE, "update": "kl"}),
    "trpo": Named("GAE with natural-gradient steps in a trust region", {**_GAE, "update": "trpo"}),
    "qprop": Named(
        "TRPO with conservative Q-Prop, which is biased",
        {**_GAE, "update": "trpo", "control": "qprop", "eta": "conservative"},
    ),
    "stein-ppo": Named(
        "ppo-kl with a Stein control variate", {**_GAE, "update": "kl", "control": "stein"}
    ),
    "stein-trpo": Named(
        "TRPO with a Stein control variate", {**_GAE, "update": "trpo", "control": "stein"}
    ),
    "steady": Named(
        "A learned Q's biased gradient at replayed states. PPO with discrete actions or images",
        {"weight": "pathwise", "update": "replay"},
        otherwise="ppo",
    ),
    "pong-reinforce": Named(
        "Karpathy's REINFORCE for Pong from pixels",
        {
            "weight": "to-go",
            "normalize": "episode",
            "reset_at_reward": True,
            "normalize_rewards": False,
            "batch_episodes": 10,
            "update": "plain",
            "optimizer": "rmsprop",
            "lr": 1e-4,
            "network": "karpathy",
            "hidden": (200,),
        },
        {"frames": "difference", "actions": [2, 3]},
    ),
}
