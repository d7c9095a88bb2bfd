"""From a resolved recipe to the objects that it describes."""

from steadygrad.envs.batch_shape import BatchShape
from steadygrad.estimators.base import Estimator
from steadygrad.estimators.gae import GAE
from steadygrad.estimators.learned_q import LearnedQ
from steadygrad.estimators.pathwise import Pathwise
from steadygrad.estimators.psi import Shape
from steadygrad.estimators.qprop import QProp
from steadygrad.estimators.reinforce import Reinforce
from steadygrad.estimators.stein import Stein
from steadygrad.estimators.trajectory import Trajectory
from steadygrad.optim import MinibatchSGD, Optimizer
from steadygrad.policies.actions import limits
from steadygrad.policies.agent import Architecture
from steadygrad.recipes.checks import is_pathwise, uses_critic
from steadygrad.recipes.settings import Recipe
from steadygrad.spaces.task import Task
from steadygrad.updates.base import UpdateRule
from steadygrad.updates.kl_penalty import KLPenalty
from steadygrad.updates.off_policy import OffPolicy
from steadygrad.updates.ppo import PPO
from steadygrad.updates.trpo import TRPO
from steadygrad.updates.vanilla import Vanilla

# By the time that these run, each schedule has become the number that it has reached.
# mypy: disable-error-code="arg-type"


def estimator(r: Recipe, task: Task) -> Estimator:
    shape = Shape(r.psi_hidden, r.activation)
    decay = r.psi_decay if is_pathwise(r) else None
    optimizer = Optimizer(r.optimizer, r.psi_lr, r.max_grad_norm, decay)
    sgd = MinibatchSGD(optimizer, r.psi_epochs, r.psi_minibatches)

    base: Estimator
    if r.estimator is not None:
        base = r.estimator
    elif r.weight in ("total", "to-go"):
        base = Reinforce(r.baseline, total=r.weight == "total")
    elif r.weight == "pathwise":
        base = Pathwise(shape, sgd, r.replay, r.lookahead, limits(task))
    elif r.weight in ("q", "advantage"):
        base = LearnedQ(GAE(r.lam), r.weight == "advantage", shape, sgd)
    else:
        base = GAE(r.lam if r.weight == "gae" else 0.0)

    match r.control:
        case "stein":
            return Stein(base, shape, sgd, r.residual, r.psi, r.fit, r.order)
        case "qprop":
            return QProp(base, shape, sgd, r.residual, r.eta, r.replay)
        case "trajectory":
            lam = {"gae": r.lam, "total": 1.0, "to-go": 1.0}.get(r.weight, 0.0)
            return Trajectory(base, shape, sgd, r.residual, lam)
    return base


def rule(r: Recipe) -> UpdateRule:
    sgd = MinibatchSGD(actor_optimizer(r), r.epochs, r.minibatches)
    match r.update:
        case "plain":
            return Vanilla(sgd.optimizer)
        case "clip":
            return PPO(sgd, r.clip, r.target_kl)
        case "kl":
            return KLPenalty(sgd, r.target_kl)
        case "replay":
            return OffPolicy(sgd, min(r.warm_up, r.replay))
        case "trpo":
            return TRPO(r.target_kl, r.cg_steps, r.damping)


def actor_optimizer(r: Recipe) -> Optimizer:
    return Optimizer(r.optimizer, r.lr, r.max_grad_norm)


def critic_sgd(r: Recipe) -> MinibatchSGD:
    optimizer = Optimizer(r.optimizer, r.critic_lr, r.max_grad_norm)
    return MinibatchSGD(optimizer, r.critic_epochs, r.critic_minibatches)


def architecture(r: Recipe, task: Task) -> Architecture:
    critic = "none" if not uses_critic(r) else "shared" if r.shared_trunk else "separate"
    return Architecture(
        task,
        r.network,
        r.hidden,
        r.critic_hidden,
        r.activation,
        r.layer_norm,
        critic,
        r.normalize_observations,
        r.normalize_rewards,
    )


def plan(r: Recipe, task: Task) -> BatchShape:
    if r.batch_episodes is None:
        return BatchShape(r.envs, r.horizon, whole_episodes=False)
    return BatchShape(r.batch_episodes, task.time_limit or r.episode_cap, whole_episodes=True)
