"""The value of each setting that neither the user nor the recipe's name gives."""

import math
from typing import Any

from steadygrad.envs.environment import Environment
from steadygrad.recipes import checks
from steadygrad.recipes.conditions import uses_sgd
from steadygrad.recipes.episode_defaults import for_episodes
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.plug_ins import load_plug_ins
from steadygrad.recipes.settings import SETTINGS, Recipe
from steadygrad.runs.history import Budget
from steadygrad.spaces.task import Task

FEWEST_UPDATES = 32  # a small budget gets smaller batches
SEQUENCE = 32
SHORT_EPISODE = 256
REPLAYED_NUMBERS = 35_000_000  # a run holds several copies of its state

COMMON = {key: setting.default for key, setting in SETTINGS.items() if setting.default is not None}
PIXELS: dict[str, Any] = {"network": "cnn", "hidden": (512,), "activation": "relu", "envs": 8}


def for_actions(update: str, task: Task) -> dict[str, Any]:
    """Each continuous action adds noise, both to the motion and to the returns of earlier steps."""
    dimensions = max(task.dimensions, 1)
    std = min(0.6, max(0.3, 1.1 / math.sqrt(dimensions)))
    lam = min(0.95, max(0.8, 1 - dimensions / 60))
    if update != "plain" and not (task.dimensions or task.has_images):
        lam = 0.98
    return {"lam": round(lam, 2), "init_std": round(std, 2)}


def for_pathwise(task: Task, budget: Budget | None) -> dict[str, Any]:
    """Q takes a step for every `psi_rows` new ones. ∇aQ alone would shrink σ at once."""
    std = round(min(0.4, max(0.3, max(task.dimensions, 1) ** -0.5)), 2)
    steps = budget.amount if budget and budget.unit == "steps" else math.inf
    replay = min(200_000, REPLAYED_NUMBERS // _inputs(task))
    # Under layer norm, weights that grow make each step count for less. A long run can afford that.
    decay = round(min(0.3, 50_000 / steps), 3) if math.isfinite(steps) else 0.1
    return (
        {"std": (std, 0.05), "init_std": std, "entropy": 0.0, "max_grad_norm": None}
        | {"hidden": (128, 128), "psi_hidden": (128, 128), "activation": "relu", "layer_norm": True}
        | {"psi_lr": (1e-3, 0.0), "psi_decay": decay, "psi_epochs": 1, "psi_rows": 4}
        | {"replay": max(replay, 1000), "warm_up": math.ceil(min(10_000, steps / 25))}
    )


def for_update(update: str, task: Task, whole_episodes: bool) -> dict[str, Any]:
    """Step sizes and batch sizes. A `rows` entry is the size that a minibatch should have."""
    if update == "plain":
        if whole_episodes:
            # Under such noisy gradients one hidden layer gets stuck less often than two.
            # Shortening a gradient would change which episodes count for most.
            actor: dict[str, Any] = (
                {"lr": 2e-4} if task.has_images else {"lr": 1e-3, "hidden": (64,)}
            )
            return actor | {"critic_lr": 2e-3, "critic_epochs": 4, "max_grad_norm": None}
        return {"lr": (1e-3, 0.0), "critic_lr": 2e-3, "critic_epochs": 1, "horizon": 8}
    if update == "replay":
        return {"lr": (5e-4, 0.0), "horizon": 32, "epochs": 1, "rows": 8}
    if update == "trpo":
        # TRPO takes a full step however noisy the gradient, so its steps must shrink, and a batch
        # must be long enough to see every phase of an episode.
        critic = {"critic_lr": (1e-3, 0.0), "critic_epochs": 10, "rows": 128}
        return {"target_kl": (0.015, 0.0), "horizon": 256, **critic}
    target = {"target_kl": 0.01 if update == "kl" else None}
    if task.has_images:
        return {
            "lr": (5e-4, 0.0),
            "horizon": 128,
            "epochs": 4,
            "rows": 256,
            "entropy": 0.01,
        } | target
    if task.dimensions:
        # Adam moves every weight by about lr, so a step changes the policy more with more inputs.
        lr = max(1e-4, round(1e-3 * min(1, 48 / _inputs(task)), 5))
        # Without the bonus, σ shrinks long before the policy has found a good gait.
        rates = {"lr": (lr, 0.0), "critic_lr": (max(lr, 5e-4), 0.0), "entropy": (0.01, 0.0)}
        sizes = {"envs": 32, "horizon": 64, "rows": 256}
        if task.time_limit and task.time_limit <= SHORT_EPISODE:
            # A short task has many episodes in a batch, and gains from smaller minibatches.
            sizes = {"horizon": 128, "rows": 128}
        return rates | sizes | {"epochs": 10} | target
    discrete = {"lr": (1e-3, 0.0), "entropy": 0.01}
    return {"horizon": 64, "epochs": 8, "rows": 256} | discrete | target


def resolve(
    recipe: Recipe,
    task: Task,
    budget: Budget | None = None,
    vector_size: int | None = None,
    inherited: dict[str, Any] | None = None,
    environment: Environment | None = None,
) -> Recipe:
    """The recipe with every setting filled in, or an error if it has no meaning for this task.

    `inherited` replaces defaults. With an environment, they also follow its episodes' length.
    """
    named = NAMED[recipe.name]
    if named.otherwise and (task.choices or task.has_images):
        named = NAMED[named.otherwise]
    asked = load_plug_ins(named.settings | recipe.given)
    whole = _whole_episodes(recipe.given, asked)
    values = COMMON | (PIXELS if task.has_images else {})
    update = asked["update"]
    if not isinstance(update, str):  # the user's own rule takes the defaults of the recipe's name
        update = named.settings["update"]
        values |= {"lr": 3e-4, "epochs": 1} | ({"minibatches": 1} if update == "plain" else {})
    values |= for_actions(update, task) | for_update(update, task, whole)
    values |= for_pathwise(task, budget) if asked["weight"] == "pathwise" else {}
    if "lr" in asked and critic_follows_lr(update):
        values.pop("critic_lr", None)
    values |= {"envs": vector_size} if vector_size else {}
    fixed = (inherited or {}) | asked
    values |= fixed
    if environment and budget:
        values |= for_episodes(values, fixed.keys(), whole, environment, budget)
    rows, psi_rows = values.pop("rows", None), values.pop("psi_rows", 128)

    values["batch_episodes"] = (values.get("batch_episodes") or 16) if whole else None
    if not whole and "horizon" not in fixed and budget and budget.unit == "steps":
        while (
            values["horizon"] > 8
            and values["horizon"] * values["envs"] * FEWEST_UPDATES > budget.amount
        ):
            values["horizon"] //= 2
    batch = None if whole else values["envs"] * values["horizon"]

    longest = task.time_limit or values["episode_cap"]
    values.setdefault("sequence", longest if whole else min(values["horizon"], SEQUENCE))

    def minibatches(rows: int | None) -> int:
        count = 1 if rows is None else 8 if batch is None else max(1, batch // rows)
        if not values.get("memory"):
            return count
        return min(count, values["batch_episodes"] or max(1, batch // values["sequence"]))

    # Each of these follows settings that come before it.
    values.setdefault("minibatches", minibatches(rows))
    values.setdefault("psi_minibatches", minibatches(psi_rows))
    for key in ("lr", "epochs", "minibatches"):
        values.setdefault(f"critic_{key}", values.get(key))
    values.setdefault("critic_hidden", values["hidden"] or COMMON["hidden"])
    values.setdefault("order", 1 if values["psi"] == "mlp" else 2)
    one_loss = uses_sgd(values["update"]) and not values["fit_first"]
    values.setdefault("shared_trunk", values["network"] == "cnn" and one_loss)

    resolved = recipe.model_copy(update=values | {"label": str(recipe)})
    checks.check(resolved, recipe.given, task, vector_size)
    return resolved


def critic_follows_lr(update: Any) -> bool:
    """Whether a given lr is the critic's too, unless that is also given."""
    return update in ("clip", "kl")


def _inputs(task: Task) -> int:
    return sum(part.size for part in task.observations.parts)


def _whole_episodes(given: dict[str, Any], asked: dict[str, Any]) -> bool:
    if given.get("batch_episodes") is not None:
        return True
    estimator = asked.get("estimator")
    needed = estimator.whole_episodes if estimator else asked["weight"] in ("total", "to-go")
    in_steps = given.keys() & {"envs", "horizon", "batch_episodes"}
    preferred = "batch_episodes" in asked or asked.get("normalize") == "episode"
    return bool(needed or (preferred and not in_steps))
