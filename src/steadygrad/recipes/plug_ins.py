"""The settings that may name the user's own code."""

from typing import Any

import optax

from steadygrad.errors import InputError
from steadygrad.estimators.base import Estimator
from steadygrad.optim import DIRECTIONS
from steadygrad.policies.networks import NAMED_NETWORKS
from steadygrad.user_code.loading import load_object, summarize


def load_plug_ins(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with each reference replaced by the object that it names."""
    loaders = {"estimator": _estimator, "network": load_network, "optimizer": _optimizer}
    return {
        key: loaders[key](value) if key in loaders else value for key, value in settings.items()
    }


def _estimator(value: Any) -> Estimator | None:
    found = load_object(value) if isinstance(value, str) else value
    if isinstance(found, type) and issubclass(found, Estimator):
        try:
            found = found()
        except Exception as error:
            raise InputError(f"Could not make estimator={value}: {summarize(error)}") from error
    if not isinstance(found, Estimator | None):
        raise InputError(f"estimator={value} must be a subclass of steadygrad.Estimator.")
    return found


def load_network(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in NAMED_NETWORKS:
        return value.lower()
    found = load_object(value) if isinstance(value, str) and ":" in value else value
    if not callable(found):
        raise InputError(
            f"network={value} is not valid: use {', '.join(NAMED_NETWORKS)}, or a function of "
            "(input_shape, outputs, key) that makes an Equinox module."
        )
    return found


def _optimizer(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in DIRECTIONS:
        return value.lower()
    found = load_object(value) if isinstance(value, str) and ":" in value else value
    if not isinstance(found, optax.GradientTransformation):
        raise InputError(
            f"optimizer={value} is not valid: use {', '.join(DIRECTIONS)} or an Optax optimiser."
        )
    return found
