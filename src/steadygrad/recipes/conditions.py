"""The conditions under which a setting has no effect, each with the reason that the user is given.

`r` is a resolved recipe. A reason is formatted with it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from steadygrad.recipes.settings import Recipe


class When(NamedTuple):
    holds: Callable[[Any, Any], Any]  # of the recipe and the task
    reason: str


def is_sampled(r: "Recipe") -> bool:
    return r.weight in ("total", "to-go")


def is_pathwise(r: "Recipe") -> bool:
    return r.estimator is None and r.weight == "pathwise"


def uses_critic(r: "Recipe") -> bool:
    if r.estimator is not None:
        return r.estimator.uses_critic
    return not (is_sampled(r) or is_pathwise(r)) or r.baseline == "value"


def learns_psi(r: "Recipe") -> bool:
    learned_q = r.estimator is None and r.weight in ("q", "advantage", "pathwise")
    return learned_q or r.control != "none"


def replays(r: "Recipe") -> bool:
    return is_pathwise(r) or r.control == "qprop"


def uses_sgd(update: Any) -> bool:
    return update != "trpo" if isinstance(update, str) else update.uses_sgd


OWN_ESTIMATOR = When(lambda r, _: r.estimator is not None, "the estimator is your own")
NOT_SAMPLED = When(
    lambda r, _: not is_sampled(r), "weight={r.weight} brings its own. Did you mean weight=to-go?"
)
NO_LAMBDA = When(
    lambda r, _: r.weight not in ("gae", "q", "advantage"),
    "weight={r.weight} has no λ. Did you mean weight=gae?",
)
NOT_PATHWISE = When(lambda r, _: not is_pathwise(r), "it is for weight=pathwise")
NOT_STEIN = When(
    lambda r, _: r.control != "stein", "it is not for control={r.control}. Add control=stein"
)
NOT_QPROP = When(
    lambda r, _: r.control != "qprop", "it is not for control={r.control}. Add control=qprop"
)
NO_CONTROL = When(
    lambda r, _: r.control == "none", "there is no control variate. Add control=stein"
)
NO_REPLAY = When(lambda r, _: not replays(r), "nothing is replayed. Add control=qprop")
NO_PSI = When(lambda r, _: not learns_psi(r), "no ψ or Q is learned")
NO_FITTING = When(lambda r, _: not (learns_psi(r) or uses_critic(r)), "nothing is fitted")

OWN_RULE = When(lambda r, _: not isinstance(r.update, str), "the update rule is your own")
NO_SGD = When(
    lambda r, _: not uses_sgd(r.update),
    "update=trpo sizes its steps by KL. Did you mean target_kl?",
)
KL_PENALTY = When(lambda r, _: r.update == "kl", "update=kl does not clip. Did you mean target_kl?")
NO_TRUST_REGION = When(
    lambda r, _: r.update in ("plain", "replay"), "it is not for update={r.update}"
)
OFF_POLICY = When(lambda r, _: r.update == "replay", "update=replay has no weights")
ON_POLICY = When(lambda r, _: r.update != "replay", "it is not for update={r.update}")
ONE_STEP = When(
    lambda r, _: r.update in ("plain", "trpo"),
    "update={r.update} takes one step a batch. Did you mean critic_epochs or critic_minibatches?",
)
NOT_TRPO = When(lambda r, _: r.update != "trpo", "it is not for update={r.update}. Add update=trpo")
NO_OPTIMIZER = When(
    lambda r, _: not (uses_sgd(r.update) or uses_critic(r) or learns_psi(r)), "none runs"
)
OWN_OPTIMIZER = When(
    lambda r, _: not isinstance(r.optimizer, str),
    "your Optax optimiser has its own learning rate and weight decay",
)

NO_CRITIC = When(
    lambda r, _: not uses_critic(r), "there is no critic. Did you mean to add baseline=value?"
)
SHARED_TRUNK = When(
    lambda r, _: r.shared_trunk, "the critic shares the actor's trunk. Add shared_trunk=false"
)
OWN_TRUNK = When(lambda r, _: not r.shared_trunk, "the critic is separate. Did you mean critic_lr?")
IN_EPISODES = When(
    lambda r, _: r.batch_episodes, "batches are whole episodes. Did you mean batch_episodes?"
)
IN_STEPS = When(lambda r, _: not r.batch_episodes, "batches are counted in steps")
TIME_LIMIT = When(lambda _, task: task.time_limit, "the environment has a time limit")

DISCRETE = When(lambda _, task: not task.dimensions, "the actions are all discrete")
FIXED_STD = When(lambda r, _: r.std is not None, "std sets σ. Add std=none")
FIXED_ENTROPY = When(lambda r, task: r.std is not None and not task.choices, FIXED_STD.reason)
OWN_NETWORK = When(lambda r, _: callable(r.network), "the network is your own")
NO_CELL = When(lambda r, _: r.memory is None, "there is no cell. Add memory=gru")
KARPATHY = When(lambda r, _: r.network == "karpathy", "the network is fixed")
NO_ACTIVATION = When(
    lambda r, _: not learns_psi(r) and r.network not in ("mlp", "cnn"), "the network has its own"
)
