"""From a resolved recipe to the objects that it describes."""

from steadygrad.envs.plan import Plan
from steadygrad.estimators.base import Estimator
from steadygrad.estimators.bootstrapped import GAE
from steadygrad.estimators.learned_q import LearnedQ
from steadygrad.estimators.monte_carlo import MonteCarlo
from steadygrad.estimators.pathwise import Pathwise
from steadygrad.estimators.psi import Shape
from steadygrad.estimators.qprop import QProp
from steadygrad.estimators.stein import Stein
from steadygrad.estimators.trajectory import Trajectory
from steadygrad.policies.actions import limits
from steadygrad.policies.agent import Architecture
from steadygrad.policies.task import Task
from steadygrad.policies.trainable import Descent, Optimizer
from steadygrad.training.meaning import is_pathwise, uses_critic
from steadygrad.training.recipe import Recipe
from steadygrad.updates.base import Rule
from steadygrad.updates.clip import Clip
from steadygrad.updates.kl_penalty import KLPenalty
from steadygrad.updates.plain import Plain
from steadygrad.updates.replayed import Replayed
from steadygrad.updates.trpo import TRPO

# By the time that these run, each schedule has become the number that it has reached.
# mypy: disable-error-code="arg-type"


def estimator(r: Recipe, task: Task) -> Estimator:
    shape = Shape(r.psi_hidden, r.activation)
    decay = r.psi_decay if is_pathwise(r) else None
    optimizer = Optimizer(r.optimizer, r.psi_lr, r.max_grad_norm, decay)
    descent = Descent(optimizer, r.psi_epochs, r.psi_minibatches)

    base: Estimator
    if r.estimator is not None:
        base = r.estimator
    elif r.weight in ("total", "to-go"):
        base = MonteCarlo(r.baseline, total=r.weight == "total")
    elif r.weight == "pathwise":
        base = Pathwise(shape, descent, r.replay, r.lookahead, limits(task))
    elif r.weight in ("q", "advantage"):
        base = LearnedQ(GAE(r.lam), r.weight == "advantage", shape, descent)
    else:
        base = GAE(r.lam if r.weight == "gae" else 0.0)

    match r.control:
        case "stein":
            return Stein(base, shape, descent, r.residual, r.psi, r.fit, r.order)
        case "qprop":
            return QProp(base, shape, descent, r.residual, r.eta, r.replay)
        case "trajectory":
            lam = {"gae": r.lam, "total": 1.0, "to-go": 1.0}.get(r.weight, 0.0)
            return Trajectory(base, shape, descent, r.residual, lam)
    return base


def rule(r: Recipe) -> Rule:
    descent = Descent(actor_optimizer(r), r.epochs, r.minibatches)
    match r.update:
        case "plain":
            return Plain(descent.optimizer)
        case "clip":
            return Clip(descent, r.clip, r.target_kl)
        case "kl":
            return KLPenalty(descent, r.target_kl)
        case "replay":
            return Replayed(descent, min(r.warm_up, r.replay))
        case "trpo":
            return TRPO(r.target_kl, r.cg_steps, r.damping)


def actor_optimizer(r: Recipe) -> Optimizer:
    return Optimizer(r.optimizer, r.lr, r.max_grad_norm)


def critic_descent(r: Recipe) -> Descent:
    optimizer = Optimizer(r.optimizer, r.critic_lr, r.max_grad_norm)
    return Descent(optimizer, r.critic_epochs, r.critic_minibatches)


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


def plan(r: Recipe, task: Task) -> Plan:
    if r.batch_episodes is None:
        return Plan(r.envs, r.horizon, whole_episodes=False)
    return Plan(r.batch_episodes, task.time_limit or r.episode_cap, whole_episodes=True)
