"""Which settings have an effect in a recipe, and which combinations have no meaning."""

from collections.abc import Iterator, Mapping
from typing import Any

from steadygrad.errors import InputError
from steadygrad.recipes.settings import SETTINGS, Recipe
from steadygrad.spaces.masks import MASK_KEY
from steadygrad.spaces.task import Task


def uses_critic(recipe: Recipe) -> bool:
    if recipe.estimator is not None:
        return recipe.estimator.uses_critic
    return recipe.weight not in ("total", "to-go", "pathwise") or recipe.baseline == "value"


def learns_psi(recipe: Recipe) -> bool:
    learned_q = recipe.estimator is None and recipe.weight in ("q", "advantage", "pathwise")
    return learned_q or recipe.control != "none"


def is_pathwise(recipe: Recipe) -> bool:
    return recipe.estimator is None and recipe.weight == "pathwise"


def replays(recipe: Recipe) -> bool:
    return is_pathwise(recipe) or recipe.control == "qprop"


def without_effect(r: Recipe, task: Task) -> dict[str, str]:
    """Each setting that this resolved recipe ignores, with the reason."""
    update, weight, control = f"update={r.update}", f"weight={r.weight}", f"control={r.control}"
    critic, psi, own_network = uses_critic(r), learns_psi(r), callable(r.network)
    own_optimizer, in_steps = not isinstance(r.optimizer, str), r.batch_episodes is None
    sampled = r.weight in ("total", "to-go")
    rules = [
        (r.estimator is not None, "weight baseline lam", "the estimator is your own"),
        (not sampled, "baseline", f"{weight} brings its own. Did you mean weight=to-go?"),
        (
            sampled or r.weight in ("td", "pathwise"),
            "lam",
            f"{weight} has no λ. Did you mean weight=gae?",
        ),
        (not is_pathwise(r), "lookahead psi_decay", "it is for weight=pathwise"),
        (r.control != "stein", "psi fit order", f"it is not for {control}. Add control=stein"),
        (not task.dimensions, "order init_std std", "the actions are all discrete"),
        (
            r.std is not None,
            "init_std" + " entropy" * (not task.choices),
            "std sets σ. Add std=none",
        ),
        (r.control != "qprop", "eta", f"it is not for {control}. Add control=qprop"),
        (not replays(r), "replay", "nothing is replayed. Add control=qprop"),
        (r.control == "none", "residual", "there is no control variate. Add control=stein"),
        (not psi, "psi_lr psi_epochs psi_minibatches psi_hidden", "no ψ or Q is learned"),
        (not psi and not critic, "fit_first", "nothing is fitted"),
        (r.update == "trpo", "lr clip", f"{update} sizes its steps by KL. Did you mean target_kl?"),
        (r.update == "kl", "clip", f"{update} does not clip. Did you mean target_kl?"),
        (r.update in ("plain", "replay"), "clip target_kl", f"it is not for {update}"),
        (r.update == "replay", "normalize discount_gradient", f"{update} has no weights"),
        (r.update != "replay", "warm_up", f"it is not for {update}"),
        (
            r.update in ("plain", "trpo"),
            "epochs minibatches",
            f"{update} takes one step a batch. Did you mean critic_epochs or critic_minibatches?",
        ),
        (r.update != "trpo", "cg_steps damping", f"it is not for {update}. Add update=trpo"),
        (r.update == "trpo" and not critic and not psi, "optimizer max_grad_norm", "none runs"),
        (own_optimizer, "lr critic_lr psi_lr", "your Optax optimiser has its own learning rate"),
        (own_optimizer, "psi_decay", "your Optax optimiser has its own weight decay"),
        (
            not critic,
            "critic_lr critic_epochs critic_minibatches critic_hidden shared_trunk value_coef",
            "there is no critic. Did you mean to add baseline=value?",
        ),
        (
            r.shared_trunk,
            "critic_lr critic_epochs critic_minibatches critic_hidden",
            "the critic shares the actor's trunk. Add shared_trunk=false",
        ),
        (not r.shared_trunk, "value_coef", "the critic is separate. Did you mean critic_lr?"),
        (
            not in_steps,
            "envs horizon stagger",
            "batches are whole episodes. Did you mean batch_episodes?",
        ),
        (in_steps, "batch_episodes episode_cap", "batches are counted in steps"),
        (task.time_limit is not None, "episode_cap", "the environment has a time limit"),
        (own_network, "hidden critic_hidden layer_norm", "the network is your own"),
        (own_network and not psi, "activation", "the network is your own"),
        (r.network == "karpathy", "layer_norm" + " activation" * (not psi), "the network is fixed"),
    ]
    ignored: dict[str, str] = {}
    for applies, keys, reason in rules:
        if applies:
            ignored = dict.fromkeys(keys.split(), reason) | ignored
    return ignored


def in_effect(recipe: Recipe, task: Task) -> dict[str, Any]:
    ignored = without_effect(recipe, task)
    return {key: getattr(recipe, key) for key in SETTINGS if key not in ignored}


def check(recipe: Recipe, given: Mapping[str, Any], task: Task, own_envs: int | None) -> None:
    ignored = without_effect(recipe, task)
    for key, value in given.items():
        # Turning off what is already absent asks for nothing.
        if key in ignored and value is not None:
            reason = ignored[key].removesuffix(".")
            raise InputError(
                f"{key} has no effect in {recipe}: {reason}{'.' * (reason[-1] != '?')}"
            )
    for problem in _contradictions(recipe, task, own_envs):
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


def _contradictions(r: Recipe, task: Task, own_envs: int | None) -> Iterator[str]:
    if r.baseline == "loo" and r.batch_episodes == 1:
        yield "baseline=loo needs other episodes. Raise batch_episodes."
    if r.normalize == "episode" and r.batch_episodes is None:
        yield "normalize=episode needs whole episodes. Use batch_episodes."
    if r.update in ("kl", "trpo") and r.target_kl is None:
        yield f"update={r.update} needs a target_kl."
    if r.shared_trunk and r.update == "trpo":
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
    if is_pathwise(r) and (task.choices or task.has_images):
        yield "weight=pathwise needs continuous actions, and observations without images."
    if is_pathwise(r) and r.control != "none":
        yield "weight=pathwise has no sampled term for a control variate to steady."
    if r.update == "replay" and not is_pathwise(r):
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
        if own_envs not in (None, r.envs):
            yield f"envs={r.envs}, but the vector environment has {own_envs} environments."
        for key in ("minibatches", "critic_minibatches", "psi_minibatches"):
            if getattr(r, key) > r.envs * r.horizon:
                yield f"{key}={getattr(r, key)} is more than a batch's {r.envs * r.horizon} steps."
