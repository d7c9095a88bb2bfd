"""policy.safetensors: an agent's arrays by name, with its architecture in the header."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from steadygrad.errors import InputError
from steadygrad.policies.agent import Agent, Architecture
from steadygrad.policies.memory import CELLS
from steadygrad.policies.networks import NAMED_NETWORKS
from steadygrad.policies.user_networks import NetworkFactory
from steadygrad.randomness import as_key
from steadygrad.spaces.task import Task
from steadygrad.storage.files import pack_arrays, read_arrays, write_atomically
from steadygrad.storage.formats import FORMAT, migrate_architecture
from steadygrad.storage.trees import filled, named_arrays

OWN = "own"  # in place of the user's code


def save_policy(path: Path, agent: Agent, architecture: Architecture, **notes: Any) -> None:
    about = notes | {
        field.name: getattr(architecture, field.name) for field in fields(architecture)
    }
    about |= {"format": FORMAT, "task": architecture.task.to_json()}
    about |= {key: OWN for key in ("network", "memory") if callable(about[key])}
    write_atomically(path, pack_arrays(named_arrays(_stored(agent, architecture)), about))


def load_policy(path: Path, network: NetworkFactory | None = None) -> tuple[Agent, Architecture]:
    """Only the caller can supply a user's network: the file never names code to run."""
    if not path.exists():
        raise InputError(f"{path.parent} has no policy yet: it has not reached a checkpoint.")
    arrays, about = read_arrays(path)
    architecture = _architecture(about, network, path)
    key = as_key(np.zeros(2, np.uint32))
    template = eqx.filter_eval_shape(architecture.build, key)
    agent = filled(_stored(template, architecture), arrays, about["format"], path)
    if architecture.critic == "shared":
        agent = agent._replace(critic=agent.actor.network)
    return agent, architecture


def _stored(agent: Agent, architecture: Architecture) -> Agent:
    return agent._replace(critic=None) if architecture.critic == "shared" else agent


def _architecture(
    about: dict[str, Any], network: NetworkFactory | None, path: Path
) -> Architecture:
    try:
        about = migrate_architecture(about)
        values = {field.name: about[field.name] for field in fields(Architecture)}
        values["task"] = Task.from_json(about["task"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a policy file.") from error
    for key, part in (("network", "network"), ("memory", "cell")):
        if values[key] in (*NAMED_NETWORKS, *CELLS, None):
            continue
        if not callable(network):
            raise InputError(
                f"{path} was trained with your own {part}. Give it again, as "
                "--network file.py:name or, in Python, network=."
            )
        values[key] = network
    values |= {key: tuple(values[key]) for key in ("hidden", "critic_hidden")}
    return Architecture(**values)
