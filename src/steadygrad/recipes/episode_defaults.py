"""The defaults that follow from how long an environment's episodes are."""

from collections.abc import Collection
from typing import Any

from steadygrad.envs.environment import Environment
from steadygrad.errors import InputError
from steadygrad.runs.history import Budget

EPISODES_FOR_EACH_ENV = 3
SHORTEST_STAGGERED = 16
# Random play looks for an episode's end for a tenth of the budget, within these numbers of steps.
LONGEST_PROBE, PROBE_UNDER_EPISODES = 2_000_000, 100_000


def for_episodes(
    values: dict[str, Any],
    fixed: Collection[str],
    whole: bool,
    environment: Environment,
    budget: Budget,
) -> dict[str, Any]:
    """Few enough environments for each to finish several episodes, with their ends spread out."""
    in_steps, limit = budget.unit == "steps", environment.task.time_limit
    most = min(budget.amount // 10 + 1, LONGEST_PROBE) if in_steps else PROBE_UNDER_EPISODES
    if whole:
        if limit or "episode_cap" in fixed or most <= values["episode_cap"] / 2:
            return {}
        found = environment.episode_length(most) or 0
        return {"episode_cap": max(values["episode_cap"], 2 * found)}

    def episodes_in_budget(length: int) -> int:
        return budget.amount // length if in_steps else budget.amount

    envs, horizon, length = values["envs"], values["horizon"], limit
    if "envs" not in fixed and not environment.vector_size and not environment.source.protocol:
        if in_steps and (not limit or episodes_in_budget(limit) < EPISODES_FOR_EACH_ENV * envs):
            length = environment.episode_length(most) or limit
        enough = max(episodes_in_budget(length or most) // EPISODES_FOR_EACH_ENV, 1)
        # A power of two, so that similar budgets share their compiled code.
        envs = min(envs, 1 << (enough.bit_length() - 1), environment.max_default_envs or envs)
        if "horizon" not in fixed:
            horizon = horizon * values["envs"] // envs
    chosen = {"envs": envs, "horizon": horizon}

    if values.get("stagger") and not environment.can_truncate:
        raise InputError(f"stagger cannot cut the episodes of {environment.source.name} short.")
    if "stagger" in fixed or envs == 1 or not environment.can_truncate:
        return chosen
    # The user's own environment may end by a clock of its own, long before its limit.
    if not limit or not (environment.source.id or environment.compiled):
        length = environment.episode_length(min(most, budget.amount // envs) if in_steps else most)
    length = length or limit
    if (
        length
        and length > max(horizon, SHORTEST_STAGGERED)
        and episodes_in_budget(length) >= 2 * envs
    ):
        chosen["stagger"] = length
    return chosen
