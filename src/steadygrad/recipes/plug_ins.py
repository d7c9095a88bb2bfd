"""The settings that may name the user's own code."""

from functools import partial
from typing import Any

from steadygrad.errors import InputError
from steadygrad.estimators.base import Estimator
from steadygrad.optim import OPTIMIZERS
from steadygrad.policies.memory import CELLS
from steadygrad.policies.networks import NAMED_NETWORKS
from steadygrad.recipes.values import RULES
from steadygrad.updates.base import UpdateRule
from steadygrad.user_code.loading import load_object, summarize


def load_plug_ins(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with each reference replaced by the object that it names."""
    loaders: dict[str, Any] = {
        "estimator": partial(_instance, "estimator", Estimator),
        "update": lambda rule: rule if rule in RULES else _instance("update", UpdateRule, rule),
        "network": load_network,
        "optimizer": _optimizer,
        "memory": _cell,
    }
    return {
        key: loaders[key](value) if key in loaders else value for key, value in settings.items()
    }


def _instance(setting: str, kind: type, value: Any) -> Any:
    found = load_object(value) if isinstance(value, str) else value
    if isinstance(found, type) and issubclass(found, kind):
        try:
            found = found()
        except Exception as error:
            raise InputError(f"Could not make {setting}={value}: {summarize(error)}") from error
    if not isinstance(found, kind | None):
        raise InputError(f"{setting}={value} must be a subclass of steadygrad.{kind.__name__}.")
    return found


def load_network(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in NAMED_NETWORKS:
        return value.lower()
    found = load_object(value) if isinstance(value, str) and ":" in value else value
    if not callable(found):
        raise InputError(
            f"network={value} is not valid: use {', '.join(NAMED_NETWORKS)}, or a function of "
            "(input_shape, outputs, key) that makes an Equinox or Flax module."
        )
    return found


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in CELLS:
        return value.lower()
    found = load_object(value) if isinstance(value, str) and ":" in value else value
    if found is not None and not callable(found):
        raise InputError(
            f"memory={value} is not valid: use none, {', '.join(CELLS)}, or a function of "
            "(inputs, size, key=) that makes an Equinox cell."
        )
    return found


def _optimizer(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in OPTIMIZERS:
        return value.lower()
    found = load_object(value) if isinstance(value, str) and ":" in value else value
    if not (hasattr(found, "init") and hasattr(found, "update")):
        raise InputError(
            f"optimizer={value} is not valid: use {', '.join(OPTIMIZERS)} or an Optax optimiser."
        )
    return found
