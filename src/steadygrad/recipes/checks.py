"""Which settings have an effect in a recipe, and which combinations have no meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadygrad.errors import InputError
from steadygrad.recipes.conditions import is_pathwise, learns_psi, uses_sgd
from steadygrad.recipes.settings import SETTINGS, Recipe
from steadygrad.spaces.masks import MASK_KEY
from steadygrad.spaces.task import Task


def without_effect(recipe: Recipe, task: Task) -> dict[str, str]:
    """Each setting that this resolved recipe ignores, with the reason."""
    return {
        key: condition.reason.format(r=recipe)
        for key, setting in SETTINGS.items()
        for condition in reversed(setting.unless)
        if condition.holds(recipe, task)
    }


def in_effect(recipe: Recipe, task: Task) -> dict[str, Any]:
    ignored = without_effect(recipe, task)
    return {key: getattr(recipe, key) for key in SETTINGS if key not in ignored}


def check(recipe: Recipe, given: Mapping[str, Any], task: Task, vector_size: int | None) -> None:
    ignored = without_effect(recipe, task)
    for key, value in given.items():
        # Turning off what is already absent asks for nothing.
        if key in ignored and value is not None:
            reason = ignored[key] if ignored[key].endswith("?") else f"{ignored[key]}."
            raise InputError(f"{key} has no effect in {recipe}: {reason}")
    for problem in _contradictions(recipe, task, vector_size):
        raise InputError(f"{recipe} cannot run: {problem}")


def check_for_training(r: Recipe, task: Task) -> None:
    """Refuse what the meter could measure, but training could not learn from."""
    sampled = r.estimator is None and r.weight in ("total", "to-go") and r.baseline != "value"
    one_episode = r.batch_episodes == 1
    one_step = r.envs * r.horizon == 1 if r.batch_episodes is None else task.time_limit == 1
    centring = None
    if r.normalize == "episode":
        centring = "normalize=episode"
    elif one_episode or r.batch_episodes is None:
        centring = "normalize=standard" if r.normalize == "standard" else None
        centring = "baseline=mean" if sampled and r.baseline == "mean" else centring
    if centring and (one_step or (sampled and r.gamma == 1 and not r.reset_at_reward)):
        alike = "a lone step" if one_step else "one episode, whose steps share a return at gamma=1"
        raise InputError(
            f"{r} cannot learn: {centring} subtracts the mean of {alike}, which can weigh every "
            "step by 0. Use larger batches, or baseline=running or value."
        )
    named = [part for part in task.observations.parts if part.path[:1] == (MASK_KEY,)]
    if named and task.finds_masks and task.choices and not (task.masked or task.mask_parts):
        raise InputError(
            f"The observation's {MASK_KEY} has {sum(part.size for part in named)} entries. A mask "
            f"needs {task.actions.options}, one for each option. If it is not one, rename it."
        )


def _contradictions(r: Recipe, task: Task, vector_size: int | None) -> Iterator[str]:
    if r.baseline == "loo" and r.batch_episodes == 1:
        yield "baseline=loo needs other episodes. Raise batch_episodes."
    if r.normalize == "episode" and r.batch_episodes is None:
        yield "normalize=episode needs whole episodes. Use batch_episodes."
    if r.update in ("kl", "trpo") and r.target_kl is None:
        yield f"update={r.update} needs a target_kl."
    if r.shared_trunk and not uses_sgd(r.update):
        yield "TRPO's step cannot train a critic too. Use shared_trunk=false."
    if r.shared_trunk and r.fit_first:
        yield "fit_first needs a critic of its own. Use shared_trunk=false."
    has_grids = any(part.is_grid for part in task.observations.parts)
    if r.network == "cnn" and not (task.has_images or has_grids):
        yield "network=cnn needs an image, or a grid: a Box with rows and columns."
    if r.network == "karpathy":
        shapes = [part.shape for part in task.observations.parts if part.kind == "image"]
        if shapes != [(80, 80)] or task.choices != (2,) or task.dimensions:
            yield "network=karpathy is for Pong, with frames=difference and two actions."
        if len(r.hidden) != 1 or len(r.critic_hidden) != 1 or r.shared_trunk:
            yield "network=karpathy has one hidden layer and one output."
    if r.memory and r.frame_stack > 1:
        yield "a cell and frame_stack are two kinds of memory. Choose one."
    if r.memory and r.network not in ("mlp", "cnn"):
        yield "a cell needs network=mlp or cnn. With any other, use frame_stack."
    if r.frame_stack > 1 and (
        r.network == "karpathy" or (r.network == "cnn" and not task.has_images)
    ):
        yield f"network={r.network} reads only one observation here, so it cannot stack them."
    if (r.memory or r.frame_stack > 1) and is_pathwise(r):
        yield "weight=pathwise learns a Q of one observation, so it cannot have a memory."
    if is_pathwise(r) and (task.choices or task.has_images):
        yield "weight=pathwise needs continuous actions, and observations without images."
    if is_pathwise(r) and r.control != "none":
        yield "weight=pathwise has no sampled term for a control variate to act on."
    if r.update == "replay" and not (is_pathwise(r) or getattr(r.estimator, "off_policy", False)):
        yield "update=replay needs weight=pathwise, which alone holds at replayed states."
    if r.control == "qprop" and task.choices:
        yield "Q-Prop needs ∇aQ, which discrete actions do not have. Use control=stein."
    if r.control == "stein" and r.psi != "mlp" and not task.dimensions:
        yield f"psi={r.psi} is a function of continuous actions. Use psi=mlp."
    if r.control == "stein" and (r.psi, r.order, r.activation) == ("mlp", 2, "relu"):
        yield "order=2 would be biased, as ReLU's computed second derivative is 0. Use order=1."
    if r.control == "trajectory" and r.estimator is not None:
        yield "control=trajectory must know the λ of the weight, and the estimator is your own."
    if learns_psi(r) and not r.psi_hidden:
        yield "psi_hidden needs at least one layer."
    if r.batch_episodes is None:
        if vector_size not in (None, r.envs):
            yield f"envs={r.envs}, but the vector environment has {vector_size} environments."
        sequences = r.envs * -(-r.horizon // r.sequence)
        if r.memory and max(r.minibatches, r.critic_minibatches) > sequences:
            yield f"a batch has only {sequences} sequences, too few for so many minibatches."
        for key in ("minibatches", "critic_minibatches", "psi_minibatches"):
            if getattr(r, key) > r.envs * r.horizon:
                yield f"{key}={getattr(r, key)} is more than a batch's {r.envs * r.horizon} steps."
