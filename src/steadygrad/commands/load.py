"""Opening a trained policy."""

from os import PathLike
from pathlib import Path
from typing import Any

from steadygrad.policies.policy import Policy
from steadygrad.policies.policy_file import load_policy
from steadygrad.recipes.plug_ins import load_network
from steadygrad.runs.folder import find_run


def load(run: str | PathLike[str], network: Any = None, seed: int | None = None) -> Policy:
    """The policy of a run. Nothing that the folder names is imported or executed.

    Args:
        run: One seed's folder, or a folder that holds exactly one.
        network: Your own network, if the run was trained with one.
        seed: Makes the sampled actions repeatable.
    """
    agent, _ = load_policy(find_run(Path(run)).policy_file, network and load_network(network))
    return Policy(agent, seed)
