"""A recipe: every setting of an algorithm, with its meaning."""

# A setting that is not given is None, which no user may pass, so the types leave it out.
# mypy: disable-error-code="assignment"

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from steadygrad.errors import InputError, did_you_mean
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.values import (
    Count,
    Fraction,
    Layers,
    Limit,
    OrNone,
    Positive,
    Schedule,
    Word,
    as_text,
)

Weight = Literal["total", "to-go", "q", "advantage", "td", "gae", "pathwise"]

PLUG_INS = "estimator", "network", "optimizer"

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
    "max_kl": "target_kl",
}


class Recipe(BaseModel):
    """`Recipe("ppo", lr=1e-3)` is the typed form of the string `"ppo:lr=1e-3"`.

    A setting that is not given reads as None until `defaults.resolve` fills it in for a task.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str
    label: str = ""

    weight: Annotated[Weight, Word] = None
    """What multiplies ∇ log π: total, to-go, q, advantage, td or gae. pathwise uses ∇aQ."""
    baseline: Annotated[Literal["none", "mean", "loo", "running", "value"], Word] = None
    """What is subtracted from total or to-go: none, mean, loo, running or value."""
    normalize: Annotated[Literal["none", "scale", "standard", "episode"], Word] = None
    """How the weights are rescaled: none, scale, standard or episode. All but none add bias."""
    gamma: Fraction = None
    """The discount γ."""
    lam: Fraction = None
    """GAE's λ: 0 trusts the critic, 1 the sampled rewards."""
    discount_gradient: bool = None
    """Keep the factor γ^t in front of each step's gradient."""
    reset_at_reward: bool = None
    """Restart the sum of rewards at each one that is not 0, such as a point in Pong."""
    control: Annotated[Literal["none", "stein", "qprop", "trajectory"], Word] = None
    """The control variate: none, stein, qprop or trajectory."""
    psi: Annotated[Literal["linear", "quadratic", "mlp"], Word] = None
    """The form of Stein's ψ: linear, quadratic or mlp."""
    fit: Annotated[Literal["fitq", "minvar"], Word] = None
    """What Stein's ψ minimises: its error against Â (fitq) or the gradient's size (minvar)."""
    order: Annotated[int, Field(ge=1, le=2)] = None
    """Whether Stein's correction for σ uses ψ's first or second derivative: 1 or 2."""
    eta: Annotated[Literal["one", "conservative", "aggressive"], Word] = None
    """Q-Prop's η: one, or the biased conservative and aggressive."""
    replay: Count = None
    """The number of steps in Q's replay buffer."""
    lookahead: Count = None
    """The sampled rewards in each of the pathwise Q's targets."""
    residual: Fraction = None
    """Scales the sampled term beside a control variate. Below 1 it is biased."""
    fit_first: bool = None
    """Fit V and ψ to a batch before using them on it. Biased."""
    estimator: Any = None
    """Your own Estimator: file.py:Name, module:Name or an object."""

    update: Annotated[Literal["plain", "clip", "kl", "trpo", "replay"], Word] = None
    """The update rule: plain, clip, kl, trpo or replay."""
    optimizer: Any = None
    """adam, rmsprop or sgd, or an Optax optimiser."""
    lr: Schedule = None
    """The actor's learning rate. 3e-4..0 is a linear schedule over the budget."""
    epochs: Count = None
    """Passes over each batch."""
    minibatches: Count = None
    """Steps in each pass."""
    clip: Schedule = None
    """PPO's ε."""
    entropy: Schedule = None
    """The weight of the entropy bonus."""
    target_kl: Limit = None
    """The KL at which clip stops early (none: never), that kl aims for, or that trpo allows."""
    max_grad_norm: Annotated[Positive | None, OrNone] = None
    """Longer gradients are shortened to this. none leaves them."""
    warm_up: Count = None
    """The steps that update=replay waits for Q to learn from."""
    cg_steps: Count = None
    """Conjugate-gradient iterations."""
    damping: Positive = None
    """Added to the diagonal of the Fisher matrix."""
    critic_lr: Schedule = None
    """The critic's learning rate."""
    critic_epochs: Count = None
    """The critic's passes over each batch."""
    critic_minibatches: Count = None
    """The critic's steps in each pass."""
    value_coef: Positive = None
    """The weight of the critic's loss when the trunk is shared."""
    psi_lr: Schedule = None
    """The learning rate of ψ or Q."""
    psi_decay: Schedule = None
    """The weight decay of the pathwise Q, as in AdamW."""
    psi_epochs: Count = None
    """The passes of ψ or Q over each batch."""
    psi_minibatches: Count = None
    """The steps of ψ or Q in each pass."""

    envs: Count = None
    """Environments of the environment."""
    horizon: Count = None
    """Steps of each environment in a batch."""
    batch_episodes: Annotated[Count | None, OrNone] = None
    """Whole episodes in a batch, in place of envs and horizon."""
    episode_cap: Count = None
    """Where a whole episode is cut off if the environment has no time limit."""
    stagger: Annotated[Count | None, OrNone] = None
    """Spread the first episodes' ends over this many steps, by cutting them short. Or none."""
    normalize_observations: Annotated[Literal["clipped"] | bool, Word] = None
    """Standardise observations, resisting outliers. clipped is the textbook way, cut off at 10."""
    normalize_rewards: bool = None
    """Divide rewards by the running size of the discounted return. Logs stay raw."""

    network: Any = None
    """mlp, cnn, karpathy, or your own: file.py:name, module:name or a function."""
    hidden: Layers = None
    """The widths of the actor's hidden layers. none makes it linear."""
    critic_hidden: Layers = None
    """The widths of the critic's hidden layers."""
    psi_hidden: Layers = None
    """The widths of the hidden layers of ψ or Q."""
    activation: Annotated[Literal["tanh", "relu", "elu", "gelu", "silu"], Word] = None
    """tanh, relu, elu, gelu or silu."""
    layer_norm: Annotated[Literal["critic"] | bool, Word] = None
    """Normalise each hidden layer: true, false, or critic for the critic alone."""
    init_std: Positive = None
    """The first σ of continuous actions. A bounded action spans -1 to 1."""
    std: Limit = None
    """A schedule for σ, such as 0.4..0.05. none learns it."""
    shared_trunk: bool = None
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
            key, problem = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
            problem = problem.removeprefix("Value error, ").replace("Input", "it", 1)
            raise InputError(f"{key}={settings[str(key)]} is not valid: {problem}.") from None

    @classmethod
    def parse(cls, recipe: "str | Recipe | Mapping[str, Any]") -> "Recipe":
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
    def own_parts(self) -> list[Any]:
        """The user's objects among the estimator, the network and the optimiser."""
        parts = (getattr(self, key) for key in PLUG_INS)
        return [part for part in parts if not isinstance(part, str | None)]

    def replace(self, **settings: Any) -> Self:
        return type(self)(self.name, **self.given | settings)

    def __str__(self) -> str:
        listed = ",".join(f"{key}={as_text(value)}" for key, value in self.given.items())
        return self.label or f"{self.name}{':' * bool(listed)}{listed}"

    def __repr__(self) -> str:
        listed = "".join(f", {key}={value!r}" for key, value in self.given.items())
        return f"Recipe({self.name!r}{listed})"


SETTINGS = {
    key: field.description or ""
    for key, field in Recipe.model_fields.items()
    if key not in ("name", "label")
}


def setting_name(text: str) -> str:
    return str(text).strip().lower().replace("-", "_")
