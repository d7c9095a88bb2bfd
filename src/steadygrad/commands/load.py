"""Opening a trained policy."""

from os import PathLike
from pathlib import Path
from typing import Any

from steadygrad.commands.errors_in_python import without_our_frames
from steadygrad.errors import InputError
from steadygrad.policies.policy import Policy
from steadygrad.policies.policy_file import load_policy
from steadygrad.recipes.plug_ins import load_network
from steadygrad.runs.folder import RunFolder, find_run


@without_our_frames
def load(
    run: str | PathLike[str], network: Any = None, seed: int | None = None, *, best: bool = False
) -> Policy:
    """The policy of a run. Nothing that the folder names is imported or executed.

    Args:
        run: One seed's folder, a folder that holds exactly one, or a saved policy's file.
        network: Your own network, if the run was trained with one.
        seed: Makes the sampled actions repeatable.
        best: Take the policy that led in the run's evaluations, not the last.
    """
    if (file := Path(run).expanduser()).is_file():
        if best:
            raise InputError(f"{file} is one policy. For the best of a run, name its folder.")
        own = RunFolder(file.parent)
        folder = own if file in (own.policy_file, own.best_policy_file) and own.is_run() else None
    else:
        folder = find_run(file)
        file = folder.best_policy_file if best else folder.policy_file
        if best and not file.exists():
            raise InputError(
                f"{folder.path} has no best policy. Train with --eval-every to keep one."
            )
    policy = Policy(*load_policy(file, network and load_network(network)), seed)
    policy.run = folder.path if folder else None
    return policy


def as_policy(run: Any, network: Any, best: bool) -> Policy:
    """A command's policy, which may be given as an object."""
    if not isinstance(run, Policy):
        return load(run, network, best=best)
    if best:
        raise InputError("A policy object is one policy. For the best of a run, give the run.")
    return run
