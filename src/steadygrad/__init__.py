"""Policy-gradient reinforcement learning on JAX, with a meter for the gradient.

Each name is imported when it is first used, so importing the package does not load JAX.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from steadygrad.envs import ids as _ids  # noqa: F401 (it registers our environments)

if TYPE_CHECKING:
    from steadygrad.algorithm import Algorithm as Algorithm
    from steadygrad.commands.algorithm import algorithm as algorithm
    from steadygrad.commands.check import check as check
    from steadygrad.commands.compare import compare as compare
    from steadygrad.commands.compute import compute_advantages as compute_advantages
    from steadygrad.commands.compute import compute_gae as compute_gae
    from steadygrad.commands.compute import compute_returns as compute_returns
    from steadygrad.commands.eval import eval as eval
    from steadygrad.commands.export import export as export
    from steadygrad.commands.load import load as load
    from steadygrad.commands.recipes import recipes as recipes
    from steadygrad.commands.report import report as report
    from steadygrad.commands.train import train as train
    from steadygrad.commands.tune import tune as tune
    from steadygrad.commands.variance import variance as variance
    from steadygrad.commands.watch import watch as watch
    from steadygrad.envs.batch_shape import BatchShape as BatchShape
    from steadygrad.envs.jax.base import CompiledEnv as CompiledEnv
    from steadygrad.errors import InputError as InputError
    from steadygrad.errors import RunError as RunError
    from steadygrad.estimators.base import Estimator as Estimator
    from steadygrad.estimators.base import Terms as Terms
    from steadygrad.optim import MinibatchSGD as MinibatchSGD
    from steadygrad.policies.agent import Architecture as Architecture
    from steadygrad.policies.distributions import Distribution as Distribution
    from steadygrad.policies.policy import Policy as Policy
    from steadygrad.recipes.settings import Recipe as Recipe
    from steadygrad.rollout import Action as Action
    from steadygrad.rollout import Rollout as Rollout
    from steadygrad.training.hooks import STOP as STOP
    from steadygrad.updates.base import UpdateRule as UpdateRule
    from steadygrad.updates.surrogate import Sample as Sample

COMMANDS = (
    *("train", "compare", "variance", "report", "eval"),
    *("watch", "export", "check", "tune", "recipes"),
)

_HOMES = {
    **{name: f"commands.{name}" for name in (*COMMANDS, "load", "algorithm")},
    **{f"compute_{name}": "commands.compute" for name in ("returns", "advantages", "gae")},
    "Action": "rollout",
    "Algorithm": "algorithm",
    "Architecture": "policies.agent",
    "BatchShape": "envs.batch_shape",
    "Distribution": "policies.distributions",
    "Sample": "updates.surrogate",
    "MinibatchSGD": "optim",
    "UpdateRule": "updates.base",
    "CompiledEnv": "envs.jax.base",
    "Estimator": "estimators.base",
    "InputError": "errors",
    "Policy": "policies.policy",
    "Recipe": "recipes.settings",
    "Rollout": "rollout",
    "RunError": "errors",
    "STOP": "training.hooks",
    "Terms": "estimators.base",
}


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `recipes` or `algorithm` would hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("steadygrad")
    if name in ("estimators", "updates"):
        return importlib.import_module(f"steadygrad.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'steadygrad' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"steadygrad.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
