"""`steadygrad eval`: score a policy on the real Gymnasium environment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import episode_count, whole_number
from steadygrad.commands.config import configurable

if TYPE_CHECKING:
    from steadygrad.commands.eval.result import Evaluation


@configurable
def eval(
    run: Any,
    *,
    episodes: float | str = 100,
    greedy: bool = False,
    best: bool = False,
    seed: int = 0,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    info: str | Sequence[str] | None = None,
    network: Any = None,
    max_steps: float | str | None = None,
    config: str | Path | None = None,
) -> "Evaluation":
    """Score a policy on the real Gymnasium environment.

    Args:
        run: A run's folder, with one seed or many; a saved policy; random; or file.py:function
            from an observation to an action. Python also takes a policy or a function.
        episodes: How many to play, for each seed.
        greedy: Take the most likely action, not a sample.
        best: Take the policy that led in the run's evaluations, not the last.
        seed: Sets the episodes and the samples. They are never those of training.
        env: The environment, needed if it is your own code or there is no run.
        env_args: Arguments for the environment, on top of the run's.
        info: Numbers in the environment's info to report, in place of the run's own.
        network: Your own network, if the run was trained with one.
        max_steps: Stop an episode here. By default, at its time limit or else at 10,000,
            or ten or more times that if training's episodes were longer.
        config: A TOML file with any of these arguments. Those given here win.
    """
    episodes, seed = episode_count("episodes", episodes), whole_number("seed", seed, least=0)
    cap = None if max_steps is None else whole_number("max_steps", max_steps)

    from steadygrad.commands.eval.result import Evaluation, Played
    from steadygrad.commands.eval.subjects import find_subjects, with_info
    from steadygrad.envs.player import episode_cap

    policies, environment, runs = find_subjects(run, network, best, env, env_args)
    environment = with_info(environment, info, runs)
    longest = max((int(run.episodes()["length"].max(initial=0)) for run in runs), default=0)
    cap = cap or episode_cap(environment.task.time_limit, longest)
    played = [
        Played(policy.label, policy.play(environment, episodes, seed, cap, greedy))
        for policy in policies
    ]
    name = policies[0].label if len(policies) == 1 else str(Path(run))
    actions = "greedy" if greedy else "sampled" if hasattr(policies[0].source, "act") else None
    return Evaluation(name, environment.source, played, actions, best, cap)
