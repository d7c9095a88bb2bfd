"""From a resolved recipe to the Algorithm that it describes."""

# mypy: disable-error-code="arg-type"

from steadygrad.algorithm import Algorithm
from steadygrad.envs.batch_shape import BatchShape
from steadygrad.envs.jax.base import CompiledEnv
from steadygrad.estimators import (
    GAE,
    LearnedQ,
    Pathwise,
    PsiLayers,
    QProp,
    Reinforce,
    Stein,
    Trajectory,
)
from steadygrad.estimators.base import Estimator
from steadygrad.optim import MinibatchSGD
from steadygrad.policies.actions import limits
from steadygrad.policies.agent import Architecture
from steadygrad.recipes.conditions import is_pathwise, uses_critic
from steadygrad.recipes.settings import Recipe
from steadygrad.runs.history import Budget
from steadygrad.schedules import as_schedule
from steadygrad.spaces.task import Task
from steadygrad.updates import PPO, TRPO, KLPenalty, OffPolicy, Vanilla
from steadygrad.updates.base import UpdateRule


def build(r: Recipe, task: Task, budget: Budget, env: CompiledEnv | None) -> Algorithm:
    critic = "none" if not uses_critic(r) else "shared" if r.shared_trunk else "separate"
    layers = r.network, r.hidden, r.critic_hidden, r.activation, r.layer_norm
    normalizing = r.normalize_observations, r.normalize_rewards
    if r.batch_episodes is None:
        shape = BatchShape(r.envs, r.horizon, whole_episodes=False)
    else:
        shape = BatchShape(r.batch_episodes, task.time_limit or r.episode_cap, whole_episodes=True)
    passes = (1, 1) if r.update in ("plain", "trpo") else (r.epochs, r.minibatches)
    return Algorithm(
        _estimator(r, task),
        _update_rule(r),
        Architecture(task, *layers, critic, *normalizing, r.memory, r.memory_size, r.frame_stack),
        shape,
        budget.amount,
        budget.unit,
        env,
        sgd=_sgd(r, r.lr, *passes),
        critic_sgd=_sgd(r, r.critic_lr, r.critic_epochs, r.critic_minibatches),
        gamma=r.gamma,
        entropy=as_schedule(r.entropy),
        value_coef=r.value_coef,
        init_std=r.init_std,
        std=as_schedule(r.std),
        stagger=r.stagger,
        normalize=r.normalize,
        discount_gradient=r.discount_gradient,
        reset_at_reward=r.reset_at_reward,
        fit_first=r.fit_first,
        sequence=r.sequence if r.memory else 1,
    )


def _sgd(
    r: Recipe, lr: object, epochs: int, minibatches: int, decay: object = None
) -> MinibatchSGD:
    lr, decay = as_schedule(lr), as_schedule(decay)
    return MinibatchSGD(lr, epochs, minibatches, r.optimizer, r.max_grad_norm, decay)


def _estimator(r: Recipe, task: Task) -> Estimator:
    decay = r.psi_decay if is_pathwise(r) else None
    psi = (
        PsiLayers(r.psi_hidden, r.activation),
        _sgd(r, r.psi_lr, r.psi_epochs, r.psi_minibatches, decay),
    )
    base: Estimator
    if r.estimator is not None:
        base = r.estimator
    elif r.weight in ("total", "to-go"):
        base = Reinforce(r.baseline, total=r.weight == "total")
    elif r.weight == "pathwise":
        base = Pathwise(limits(task), *psi, r.replay, r.lookahead)
    elif r.weight in ("q", "advantage"):
        base = LearnedQ(GAE(r.lam), r.weight == "advantage", *psi)
    else:
        base = GAE(r.lam if r.weight == "gae" else 0.0)

    match r.control:
        case "stein":
            return Stein(base, r.residual, *psi, r.psi, r.fit, r.order)
        case "qprop":
            return QProp(base, r.residual, *psi, r.eta, r.replay)
        case "trajectory":
            lam = {"gae": r.lam, "total": 1.0, "to-go": 1.0}.get(r.weight, 0.0)
            return Trajectory(base, r.residual, *psi, lam)
    return base


def _update_rule(r: Recipe) -> UpdateRule:
    match r.update:
        case "plain":
            return Vanilla()
        case "clip":
            return PPO(as_schedule(r.clip), as_schedule(r.target_kl))
        case "kl":
            return KLPenalty(as_schedule(r.target_kl))
        case "replay":
            return OffPolicy(r.warm_up)
        case "trpo":
            return TRPO(as_schedule(r.target_kl), r.cg_steps, r.damping)
    return r.update
