"""A Python command's signature as the command line offers it."""

import ast
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

from cyclopts import Parameter

from steadygrad.errors import InputError

# Python takes objects for these, and a command line only text.
TEXT = "env", "eval_env", "recipe", "recipes", "network", "run", "paths", "out", "init", "config"
PYTHON_ONLY = "callback", "progress"
PLACEHOLDERS = {
    **dict.fromkeys(("steps", "episodes", "max_steps", "seeds", "workers", "log_every"), "N"),
    **{"seed": "S", "out": "PATH", "init": "RUN", "config": "FILE.toml", "env": "ENV"},
    **{"eval_env": "ENV", "eval_every": "N"},
    **{"network": "FILE.py:NAME", "ray": "ADDRESS"},
    **dict.fromkeys(("trials", "fresh_seeds", "parallel", "eval_episodes"), "N"),
    **dict.fromkeys(("checkpoint_every", "step_timeout", "seconds"), "SECONDS"),
}

# Python takes a mapping for these, and a command line a repeated option.
REPEATED = {
    "env_args": Parameter(
        metavar="KEY=VALUE",
        name="--env-arg",
        help="An argument for the environment: a Python literal, or else text. Repeat it for more.",
    ),
    "eval_env_args": Parameter(
        metavar="KEY=VALUE",
        name="--eval-env-arg",
        help="An argument for the task of the evaluations and the score. Repeat it for more.",
    ),
    "info": Parameter(metavar="KEY[:sum|mean|last]"),
    "columns": Parameter(
        metavar="ROLE=NAME",
        name="--column",
        help="Which column is the return, step, episode, length, seed, variant or env. An empty "
        "NAME means none. Repeat it for more.",
    ),
    "search": Parameter(metavar="KEY=RANGE"),
}
FLAG = Parameter(show_default=False)
JSON = Parameter(show_default=False, help="Print one JSON object and nothing else.")


def for_command_line(function: Callable[..., Any]) -> Callable[..., Any]:
    def command(*args: Any, **kwargs: Any) -> Any:
        if "env_args" in kwargs:
            kwargs["env_args"] = read_env_args(kwargs["env_args"])
        if "eval_env_args" in kwargs:
            kwargs["eval_env_args"] = read_env_args(kwargs["eval_env_args"], "--eval-env-arg")
        if "columns" in kwargs:
            kwargs["columns"] = _read_pairs(kwargs["columns"], "--column", "ROLE=NAME")
        return function(*args, **kwargs)

    python = inspect.signature(function).parameters
    parameters = [_as_option(p) for p in python.values() if p.name not in PYTHON_ONLY]
    keyword = inspect.Parameter.KEYWORD_ONLY
    json = inspect.Parameter("json", keyword, default=False, annotation=Annotated[bool, JSON])
    signature = inspect.Signature([*parameters, json])
    vars(command).update(__signature__=signature, is_command=True)
    command.__doc__ = re.sub(r"\n {8}", " ", inspect.getdoc(function) or "")  # it wraps them itself
    command.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    return command


def _read_pairs(items: list[str], option: str, form: str) -> dict[str, str]:
    pairs = {}
    for item in items:
        key, equals, text = (piece.strip() for piece in item.partition("="))
        if not equals or not key:
            raise InputError(f"{option} takes {form}, not {item!r}.")
        if key in pairs:
            raise InputError(f"{option} sets {key} twice.")
        pairs[key] = text
    return pairs


def read_env_args(items: list[str], option: str = "--env-arg") -> dict[str, Any]:
    args = {}
    for key, text in _read_pairs(items, option, "KEY=VALUE").items():
        # As text, "false" would count as true.
        literal = text.title() if text.lower() in ("true", "false", "none") else text
        try:
            args[key] = ast.literal_eval(literal)
        except ValueError, SyntaxError, TypeError, RecursionError:
            args[key] = text
    return args


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    if parameter.name in REPEATED:
        return parameter.replace(annotation=Annotated[list[str] | None, REPEATED[parameter.name]])
    if parameter.name in TEXT:
        parameter = parameter.replace(annotation=str | None)
    elif parameter.annotation in (int, int | None):  # as an int, 1.5 would be rounded in silence
        parameter = parameter.replace(annotation=float | str | None)
    elif parameter.annotation is bool:
        parameter = parameter.replace(annotation=Annotated[bool, FLAG])
    if parameter.name in PLACEHOLDERS and parameter.kind is parameter.KEYWORD_ONLY:
        named = Parameter(metavar=PLACEHOLDERS[parameter.name])
        parameter = parameter.replace(annotation=Annotated[parameter.annotation, named])
    if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        # It may come from --config instead, so the function says when it is missing.
        default = None if parameter.default is parameter.empty else parameter.default
        return parameter.replace(kind=parameter.POSITIONAL_ONLY, default=default)
    return parameter
