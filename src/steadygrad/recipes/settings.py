"""A recipe: every setting of an algorithm, with its type, default, meaning and conditions."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from steadygrad.errors import InputError, did_you_mean
from steadygrad.recipes import conditions as when
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.values import (
    Count,
    Fraction,
    Layers,
    Limit,
    OrNone,
    Positive,
    Rule,
    Schedule,
    Word,
    as_text,
)

Weight = Literal["total", "to-go", "q", "advantage", "td", "gae", "pathwise"]


# What other libraries and the papers call our settings.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "n_steps": "horizon",
    "num_steps": "horizon",
    "n_envs": "envs",
    "num_envs": "envs",
    "n_epochs": "epochs",
    "batch_size": "minibatches",
    "gae_lambda": "lam",
    "lambda": "lam",
    "clip_range": "clip",
    "ent_coef": "entropy",
    "vf_coef": "value_coef",
    "net_arch": "hidden",
    "lstm_hidden_size": "memory_size",
    "n_stack": "frame_stack",
    "max_kl": "target_kl",
}


class Setting(NamedTuple):
    default: Any  # None if it has none, or if defaults.py chooses it from the task
    unless: tuple[when.When, ...]  # it has no effect where one of these holds
    # Whether it shapes the estimate, only how V and ψ are fitted, or only the policy's update.
    use: Literal["estimate", "fit", "update"]


def _setting(default: Any = None, *unless: when.When, use: Any = "estimate") -> Any:
    field: Any = Field(None)
    field.metadata.append(Setting(default, unless, use))
    return field


class Recipe(BaseModel):
    """`Recipe("ppo", lr=1e-3)` is the typed form of the string `"ppo:lr=1e-3"`.

    A setting that is not given reads as None until `defaults.resolve` fills it in for a task.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str
    label: str = ""

    weight: Annotated[Weight, Word] = _setting(None, when.OWN_ESTIMATOR)
    """What multiplies ∇ log π: total, to-go, q, advantage, td or gae. pathwise uses ∇aQ."""
    baseline: Annotated[Literal["none", "mean", "loo", "running", "value"], Word] = _setting(
        "none", when.OWN_ESTIMATOR, when.NOT_SAMPLED
    )
    """What is subtracted from total or to-go: none, mean, loo, running or value."""
    normalize: Annotated[Literal["none", "scale", "standard", "episode"], Word] = _setting(
        "none", when.OFF_POLICY, use="update"
    )
    """How the weights are rescaled: none, scale, standard or episode. All but none add bias."""
    gamma: Fraction = _setting(0.99)
    """The discount γ."""
    lam: Fraction = _setting(None, when.OWN_ESTIMATOR, when.NO_LAMBDA)
    """GAE's λ: 0 trusts the critic, 1 the sampled rewards."""
    discount_gradient: bool = _setting(False, when.OFF_POLICY)
    """Keep the factor γ^t in front of each step's gradient."""
    reset_at_reward: bool = _setting(False)
    """Restart the sum of rewards at each one that is not 0, such as a point in Pong."""
    control: Annotated[Literal["none", "stein", "qprop", "trajectory"], Word] = _setting("none")
    """The control variate: none, stein, qprop or trajectory."""
    psi: Annotated[Literal["linear", "quadratic", "mlp"], Word] = _setting("mlp", when.NOT_STEIN)
    """The form of Stein's ψ: linear, quadratic or mlp."""
    fit: Annotated[Literal["fitq", "minvar"], Word] = _setting("minvar", when.NOT_STEIN)
    """What Stein's ψ minimises: its error against Â (fitq) or the gradient's size (minvar)."""
    order: Annotated[int, Field(ge=1, le=2)] = _setting(None, when.NOT_STEIN, when.DISCRETE)
    """Whether Stein's correction for σ uses ψ's first or second derivative: 1 or 2."""
    eta: Annotated[Literal["one", "conservative", "aggressive"], Word] = _setting(
        "one", when.NOT_QPROP
    )
    """Q-Prop's η: one, or the biased conservative and aggressive."""
    replay: Count = _setting(50_000, when.NO_REPLAY)
    """The number of steps in Q's replay buffer."""
    lookahead: Count = _setting(3, when.NOT_PATHWISE)
    """The sampled rewards in each of the pathwise Q's targets."""
    residual: Fraction = _setting(1.0, when.NO_CONTROL)
    """Scales the sampled term beside a control variate. Below 1 it is biased."""
    fit_first: bool = _setting(False, when.NO_FITTING)
    """Fit V and ψ to a batch before using them on it. Biased."""
    estimator: Any = _setting()
    """Your own Estimator: file.py:Name, module:Name or an object."""

    update: Rule = _setting(use="update")
    """The update rule: plain, clip, kl, trpo, replay, or your own: file.py:Name or an object."""
    optimizer: Any = _setting("adam", when.NO_OPTIMIZER, use="update")
    """adam, rmsprop or sgd, or an Optax optimiser."""
    lr: Schedule = _setting(None, when.NO_SGD, when.OWN_OPTIMIZER, use="update")
    """The actor's learning rate. 3e-4..0 is a linear schedule over the budget."""
    epochs: Count = _setting(None, when.ONE_STEP, use="update")
    """Passes over each batch."""
    minibatches: Count = _setting(None, when.ONE_STEP, use="update")
    """Steps in each pass."""
    clip: Schedule = _setting(
        0.2, when.OWN_RULE, when.NO_SGD, when.KL_PENALTY, when.NO_TRUST_REGION, use="update"
    )
    """PPO's ε."""
    entropy: Schedule = _setting(0.0, when.FIXED_ENTROPY, use="update")
    """The weight of the entropy bonus."""
    target_kl: Limit = _setting(None, when.OWN_RULE, when.NO_TRUST_REGION, use="update")
    """The KL at which clip stops early (none: never), that kl aims for, or that trpo allows."""
    max_grad_norm: Annotated[Positive | None, OrNone] = _setting(0.5, when.NO_OPTIMIZER, use="fit")
    """Longer gradients are shortened to this. none leaves them."""
    warm_up: Count = _setting(None, when.OWN_RULE, when.ON_POLICY, use="update")
    """The steps that update=replay waits for Q to learn from."""
    cg_steps: Count = _setting(10, when.OWN_RULE, when.NOT_TRPO, use="update")
    """Conjugate-gradient iterations."""
    damping: Positive = _setting(0.1, when.OWN_RULE, when.NOT_TRPO, use="update")
    """Added to the diagonal of the Fisher matrix."""
    critic_lr: Schedule = _setting(None, when.OWN_OPTIMIZER, when.NO_CRITIC, when.SHARED_TRUNK)
    """The critic's learning rate."""
    critic_epochs: Count = _setting(None, when.NO_CRITIC, when.SHARED_TRUNK, use="fit")
    """The critic's passes over each batch."""
    critic_minibatches: Count = _setting(None, when.NO_CRITIC, when.SHARED_TRUNK, use="fit")
    """The critic's steps in each pass."""
    value_coef: Positive = _setting(0.5, when.NO_CRITIC, when.OWN_TRUNK, use="update")
    """The weight of the critic's loss when the trunk is shared."""
    psi_lr: Schedule = _setting(1e-3, when.NO_PSI, when.OWN_OPTIMIZER)
    """The learning rate of ψ or Q."""
    psi_decay: Schedule = _setting(0.0, when.NOT_PATHWISE, when.OWN_OPTIMIZER)
    """The weight decay of the pathwise Q, as in AdamW."""
    psi_epochs: Count = _setting(2, when.NO_PSI, use="fit")
    """The passes of ψ or Q over each batch."""
    psi_minibatches: Count = _setting(None, when.NO_PSI, use="fit")
    """The steps of ψ or Q in each pass."""

    envs: Count = _setting(16, when.IN_EPISODES, use="update")
    """Parallel environments."""
    horizon: Count = _setting(None, when.IN_EPISODES, use="update")
    """Steps of each environment in a batch."""
    batch_episodes: Annotated[Count | None, OrNone] = _setting(None, when.IN_STEPS)
    """Whole episodes in a batch, in place of envs and horizon."""
    episode_cap: Count = _setting(10_000, when.IN_STEPS, when.TIME_LIMIT)
    """Where a whole episode is cut off if the environment has no time limit."""
    stagger: Annotated[Count | None, OrNone] = _setting(None, when.IN_EPISODES, use="update")
    """Spread the first episodes' ends over this many steps, by cutting them short. Or none."""
    normalize_observations: Annotated[Literal["clipped"] | bool, Word] = _setting(True)
    """Standardise observations, resisting outliers. clipped is the textbook way, cut off at 10."""
    normalize_rewards: bool = _setting(True)
    """Divide rewards by the running size of the discounted return. Logs stay raw."""

    network: Any = _setting("mlp")
    """mlp, cnn, karpathy, or your own: file.py:name, module:name or a function."""
    hidden: Layers = _setting((64, 64), when.OWN_NETWORK)
    """The widths of the actor's hidden layers. none makes it linear."""
    critic_hidden: Layers = _setting(None, when.NO_CRITIC, when.SHARED_TRUNK, when.OWN_NETWORK)
    """The widths of the critic's hidden layers."""
    psi_hidden: Layers = _setting((100, 100), when.NO_PSI)
    """The widths of the hidden layers of ψ or Q."""
    activation: Annotated[Literal["tanh", "relu", "elu", "gelu", "silu"], Word] = _setting(
        "tanh", when.NO_ACTIVATION
    )
    """tanh, relu, elu, gelu or silu."""
    layer_norm: Annotated[Literal["critic"] | bool, Word] = _setting(
        False, when.OWN_NETWORK, when.KARPATHY
    )
    """Normalise each hidden layer: true, false, or critic for the critic alone."""
    memory: Annotated[Any, OrNone] = _setting()
    """A recurrent cell for actor and critic: none, gru, lstm, or your own as file.py:name."""
    memory_size: Annotated[Count, Field(le=2**14)] = _setting(64, when.NO_CELL)
    """The cell's units."""
    sequence: Count = _setting(None, when.NO_CELL, use="update")
    """The steps that the gradient flows back through, in the cell."""
    frame_stack: Annotated[Count, Field(le=256)] = _setting(1)
    """How many of the latest observations the networks read."""
    init_std: Positive = _setting(None, when.DISCRETE, when.FIXED_STD)
    """The first σ of continuous actions. A bounded action spans -1 to 1."""
    std: Limit = _setting(None, when.DISCRETE, use="update")
    """A schedule for σ, such as 0.4..0.05. none learns it."""
    shared_trunk: bool = _setting(None, when.NO_CRITIC, use="update")
    """Make the critic one more output of the actor's network."""

    def __init__(self, name: str = "ppo", **settings: Any) -> None:
        if (name := str(name).strip().lower().replace("_", "-")) not in NAMED:
            hint = did_you_mean(name, NAMED) or f" The recipes are {', '.join(NAMED)}."
            raise InputError(f"There is no recipe {name!r}.{hint}")
        for key in settings.keys() - Recipe.model_fields.keys():
            hint = did_you_mean(_OTHER_NAMES.get(key, key), SETTINGS)
            raise InputError(f"There is no setting {key!r}.{hint or ' See `steadygrad recipes`.'}")
        try:
            super().__init__(name=name, **settings)
        except ValidationError as error:
            key, problem = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            problem = problem.removeprefix("Value error, ").replace("Input", "it", 1)
            raise InputError(f"{key}={settings[key]} is not valid: {problem}.") from None

    @classmethod
    def parse(cls, recipe: "str | Recipe | Mapping[str, Any]") -> Recipe:
        """From `NAME:key=value,...`, or from a table of settings with a name."""
        if isinstance(recipe, Recipe):
            return recipe
        if isinstance(recipe, Mapping):
            return cls(**{setting_name(key): value for key, value in recipe.items()})
        if not isinstance(recipe, str):
            raise InputError(f"A recipe is a string such as 'ppo:lr=1e-3', not {recipe!r:.60}.")
        name, _, listed = recipe.partition(":")
        settings: dict[str, Any] = {}
        for item in filter(str.strip, listed.split(",")):
            key, equals, value = item.partition("=")
            if not equals or setting_name(key) == "name":
                raise InputError(f"In {recipe}, {item.strip()!r} is not of the form key=value.")
            if setting_name(key) in settings:
                raise InputError(f"{recipe} sets {setting_name(key)} twice.")
            settings[setting_name(key)] = value.strip()
        return cls(name, **{"label": recipe.strip(), **settings})

    @classmethod
    def several(cls, recipes: Sequence[Any]) -> list["Recipe"]:
        """From a command's positional arguments, any of which may itself be a list."""
        lists = (item if isinstance(item, list | tuple) else [item] for item in recipes)
        return [cls.parse(recipe) for items in lists for recipe in items]

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were asked for, as opposed to defaults."""
        return {key: getattr(self, key) for key in SETTINGS if key in self.model_fields_set}

    @property
    def own_parts(self) -> dict[str, Any]:
        """The settings that hold the user's objects, such as an estimator or an Optax schedule."""
        plain = str, bool, int, float, tuple, type(None)
        return {key: value for key in SETTINGS if type(value := getattr(self, key)) not in plain}

    def replace(self, **settings: Any) -> Self:
        return type(self)(self.name, **self.given | settings)

    def __str__(self) -> str:
        listed = ",".join(f"{key}={as_text(value)}" for key, value in self.given.items())
        return self.label or (f"{self.name}:{listed}" if listed else self.name)

    def __repr__(self) -> str:
        listed = "".join(f", {key}={value!r}" for key, value in self.given.items())
        return f"Recipe({self.name!r}{listed})"


_FIELDS = {key: field for key, field in Recipe.model_fields.items() if key not in ("name", "label")}
MEANINGS = {key: field.description or "" for key, field in _FIELDS.items()}
SETTINGS = {
    key: next(item for item in field.metadata if isinstance(item, Setting))
    for key, field in _FIELDS.items()
}


def setting_name(text: str) -> str:
    return str(text).strip().lower().replace("-", "_")
