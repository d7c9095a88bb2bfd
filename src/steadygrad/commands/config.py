"""`--config`: a command's arguments from a TOML file, for one environment or for several."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadygrad.commands.arguments import output_folder
from steadygrad.commands.errors_in_python import without_our_frames
from steadygrad.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from steadygrad.recipes.settings import Recipe

Arguments = dict[str, Any]

LARGEST_CONFIG = 2**20
BUDGET = {"steps", "episodes"}
# Mappings, by the name of the option that gives one entry.
MAPPINGS = {"env_arg": "env_args", "eval_env_arg": "eval_env_args", "column": "columns"}


def configurable[**Parameters, Returned](
    command: Callable[Parameters, Returned],
) -> Callable[Parameters, Returned]:
    """Take the arguments that the caller left out from the TOML file that `config` names."""
    signature = inspect.signature(command)
    variadic = [name for name, p in signature.parameters.items() if p.kind is p.VAR_POSITIONAL]

    def call(*layers: Arguments) -> Returned:
        bound = signature.bind_partial()
        bound.arguments = _merged(layers, one_budget="seeds" in signature.parameters)
        bound.apply_defaults()
        for name, parameter in signature.parameters.items():
            if name not in bound.arguments and parameter.default is parameter.empty:
                raise InputError(f"{command.__name__} needs {name.upper()}.")
        return command(*bound.args, **bound.kwargs)

    @functools.wraps(command)
    def configured(*args: Any, **kwargs: Any) -> Any:
        if "column" in kwargs and "columns" in signature.parameters:
            if "columns" in kwargs:
                raise InputError("Give column or columns, not both.")
            kwargs["columns"] = kwargs.pop("column")
        listed = {name: (kwargs.pop(name),) for name in variadic if name in kwargs}
        named = signature.bind_partial(*args, **kwargs).arguments | listed
        given: Arguments = {name: value for name, value in named.items() if value is not None}
        if "config" not in given:
            return call(given)
        path = Path(given["config"])
        common, each = _read(path, signature)
        if not each:
            return call(common, given)

        from steadygrad.reports.tables import ResultsByEnv

        folders = _folders(path, list(each), (common | given).get("out"))
        if given.get("env", next(iter(each))) not in each:
            raise InputError(f"{path} is for {', '.join(each)}, not for {given['env']}.")
        results = {
            env: call(common, each[env], given, {"env": env, "out": folders[env]})
            for env in each
            if given.get("env", env) == env
        }
        return results[given["env"]] if "env" in given else ResultsByEnv(results)

    return without_our_frames(configured)


def config_text(arguments: Arguments, recipe: "Recipe") -> str:
    """A config for `train`. What TOML cannot hold, such as a function, is named in a comment."""
    import tomli_w

    from steadygrad.recipes.values import as_text
    from steadygrad.user_code.credentials import is_credential

    left_out: list[str] = []

    def writable(table: Mapping[str, Any], may_be_secret: bool = False) -> Arguments:
        kept = {}
        for key, value in table.items():
            value = str(value) if isinstance(value, Path) else value
            if not (may_be_secret and is_credential(key, value)):
                with suppress(TypeError, ValueError):
                    if tomllib.loads(tomli_w.dumps({key: value}))[key] == value:  # no tuple is
                        kept[key] = value
        left_out.extend(key for key in table if key not in kept)
        return kept

    settings = {
        key: as_text(value) if value is None or type(value) is tuple else value
        for key, value in recipe.given.items()
    }
    tables = {"recipe": writable({"name": recipe.name, **settings})}
    for name in ("eval_env_args", "env_args"):
        if name in arguments:
            tables = {name: writable(arguments[name], may_be_secret=True)} | tables
    text = tomli_w.dumps(writable(arguments | tables))
    if left_out:
        return f"# These are not stored here, so pass them again: {left_out}\n{text}"
    return text


def _merged(layers: tuple[Arguments, ...], one_budget: bool) -> Arguments:
    """Later layers win. A budget replaces one in the other unit, and mappings add up."""
    merged: Arguments = {}
    for layer in layers:
        if one_budget and layer.keys() & BUDGET:
            merged = {name: merged[name] for name in merged.keys() - BUDGET}
        for name in MAPPINGS.values():
            if name in merged and isinstance(layer.get(name), Mapping):
                layer = layer | {name: merged[name] | dict(layer[name])}
        merged |= layer
    return merged


def _folders(path: Path, envs: list[str], out: Any) -> dict[str, Path]:
    """Each environment's folder. A misspelt name is refused here, before the others train."""
    from steadygrad.envs.source import EnvSource
    from steadygrad.runs.folder import HOME, folder_name

    names = [folder_name(EnvSource.parse(env).name) for env in envs]
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"Two environments in {path} have names too alike for two folders.")
    home = output_folder(out) or HOME / folder_name(path.stem)
    return {env: home / name for env, name in zip(envs, names, strict=True)}


def _read(path: Path, signature: inspect.Signature) -> tuple[Arguments, dict[str, Arguments]]:
    """The arguments that apply to all environments, and each environment's own."""
    try:
        if path.expanduser().stat().st_size > LARGEST_CONFIG:
            raise InputError(f"{path} is larger than 1 MB, so it is not a config file.")
        table = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from error

    known = {
        n: p for n, p in signature.parameters.items() if n not in ("config", "progress", "callback")
    }
    if {"backend", "out"} <= known.keys():  # it takes an environment, and fills a folder
        known["each"] = inspect.Parameter("each", inspect.Parameter.KEYWORD_ONLY)
    common = _arguments(path, table, known)
    tables = common.pop("each", {})
    each = {env: _arguments(path, own, known) for env, own in tables.items()}
    if any("env" in common or own.keys() & {"env", "out", "each"} for own in each.values()):
        raise InputError(f"In {path}, [each.ENV] sets the environment and its folder by itself.")
    return common, each


def _arguments(path: Path, table: Arguments, known: Mapping[str, inspect.Parameter]) -> Arguments:
    arguments = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        name = MAPPINGS.get(name, name)
        if name not in known:
            hint = did_you_mean(name, known) or " A recipe's settings go under [recipe]."
            raise InputError(f"{path} has an unknown key, {key}.{hint}")
        if name in arguments:
            raise InputError(f"{path} sets {name} twice.")
        arguments[name] = _checked(path, known[name], value)
    return arguments


def _checked(path: Path, parameter: inspect.Parameter, value: Any) -> Any:
    """Numbers and recipes are checked where they are used; this covers the other kinds."""
    name = parameter.name
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple(value) if isinstance(value, list) else (value,)
    if isinstance(parameter.default, bool) and not isinstance(value, bool):
        raise InputError(f"In {path}, {name} must be true or false, without quotes.")
    if name in MAPPINGS.values() and not isinstance(value, dict):
        raise InputError(f"In {path}, {name} must be a table: [{name}], then key = value.")
    if name == "each" and not (
        isinstance(value, dict) and all(isinstance(own, dict) for own in value.values())
    ):
        raise InputError(f"In {path}, give each environment a table, such as [each.Hopper-v5].")
    if name in ("env", "eval_env", "out", "init", "run", "network", "ray") and not isinstance(
        value, str
    ):
        hint = " For several, use a table each: [each.Hopper-v5]." if name == "env" else ""
        raise InputError(f"In {path}, {name} must be text in quotes.{hint}")
    return value
