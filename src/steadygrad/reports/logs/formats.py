"""The names that logs give their columns, and which column of a header has which role."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from steadygrad.errors import InputError, did_you_mean

Chosen = Mapping[str, str]  # the user's --column: a name for each role, or "" for no column
Header = dict[int, str]  # names by position

ROLES = "return", "step", "episode", "length", "seed", "variant", "env"
TEXT_ROLES = "seed", "variant", "env"
# A log needs one of these. log_step counts calls to a logger, and not the environment's steps.
COUNTERS = {"step", "episode", "length", "log_step"}

# Every name below is in lower case without punctuation.
# Two names for the return are a refusal. Those of the second line count if the first has none.
RETURNS = (
    "return returns episodereturn episodereturns episodicreturn epreturn totalreturn meanreturn "
    "avgreturn averagereturn returnmean returnsmean returnsstatmean episodereturnmean "
    "meanepisodereturn avgepisodicreturn episodereward episoderewards episodicreward epreward "
    "totalreward cumulativereward episoderewardmean meanepisodereward eprewmean evalmeanreward "
    "averageepret averagetestepret",
    "r rew reward rewards score meanreward avgreward averagereward rewardmean",
)
# What may come before a name for the return, as in rollout/ep_rew_mean.
SECTIONS = (
    "(?:raytune)?(?:rollout|charts|train|training|test|eval|evaluation|environment)?(?:envrunners)?"
)
# For each other role, the first name that a file has wins.
NAMES = {
    "step": "globalstep totalsteps totaltimesteps timetotaltimesteps timestepstotal "
    "numenvstepssampledlifetime totalenvinteracts envsteps envstep step timestep timesteps steps "
    "frames frame",
    "log_step": "_step",
    "episode": "episode episodes ep episodenumber episodenum episodeindex",
    "length": "length episodelength eplength eplen l",
    "seed": "seed randomseed run runid trial",
    "variant": "variant label recipe arm algorithm algo method agent experiment condition name",
    "env": "env envid environment task",
}
# A header with one library's return and step is read by that library's names alone.
LIBRARIES = {
    "RLlib": {
        "return": "envrunnersepisodereturnmean envrunnerresultsepisodereturnmean "
        "envrunnersepisoderewardmean episoderewardmean samplerresultsepisoderewardmean",
        "step": "numenvstepssampledlifetime envrunnersnumenvstepssampledlifetime timestepstotal "
        "numenvstepssampled",
        "episode_count": "episodestotal numepisodeslifetime envrunnersnumepisodeslifetime",
    },
    "Spinning Up": {"return": "averagetestepret averageepret", "step": "totalenvinteracts"},
    "Stable-Baselines3": {
        "return": "rollouteprewmean evalmeanreward",
        "step": "timetotaltimesteps",
        "episode_count": "timeepisodes",
    },
}
MONITOR = {"return": "r", "length": "l", "time": "t"}
TENSORBOARD = {"return": "value", "step": "step"}
TAGGED_ROWS = {"return": "value", "tag": "tag"}


class Layout(NamedTuple):
    """Where the columns of one log are. A wide file has a layout for each run."""

    format: str
    places: dict[str, int]
    names: dict[str, str]  # of those columns, without the run's name
    run: str | None = None


def chosen_columns(columns: Any) -> Chosen:
    """The user's `--column`, checked."""
    if not isinstance(columns, Mapping):
        raise InputError('column must map roles to names, such as {"return": "eval_return"}.')
    chosen: dict[str, str] = {}
    for key, name in columns.items():
        role = str(key).strip().lower()
        if role not in ROLES:
            hint = did_you_mean(role, ROLES)
            raise InputError(f"--column has no role {key!r}. Its roles: {', '.join(ROLES)}.{hint}")
        if not isinstance(name, str) or (role == "return" and not name.strip()):
            raise InputError(f"--column {role} needs the name of a column, not {name!r}.")
        if role in chosen:
            raise InputError(f"--column sets {role} twice.")
        if name.strip() and name.strip() in chosen.values():
            raise InputError(f"--column gives {name!r} two roles.")
        chosen[role] = name.strip()
    return chosen


def plain(name: str) -> str:
    """A name without case, punctuation or a unit in brackets."""
    if name.strip() == "_step":
        return "_step"
    return re.sub(r"[(\[][^(\[]*$|[\W_]", "", name.lower())


def called(name: str, header: Header) -> list[int]:
    """The columns with exactly this name or, if there are none, with a spelling of it."""
    if exact := [at for at, cell in header.items() if name and cell == name]:
        return exact
    wanted = plain(name).lstrip("_")  # Weights & Biases shows _step as Step
    return [at for at, cell in header.items() if wanted and plain(cell).lstrip("_") == wanted]


def return_candidates(header: Header) -> list[int]:
    for names in RETURNS:
        known = re.compile(f"{SECTIONS}(?:{names.replace(' ', '|')})")
        if found := [at for at, cell in header.items() if known.fullmatch(plain(cell))]:
            return found
    return []


def return_tag(tags: Iterable[str], chosen: Chosen, where: str) -> str | None:
    """Which of one run's TensorBoard tags is its return, if any."""
    header, name = dict(enumerate(dict.fromkeys(tags))), chosen.get("return", "")
    found = called(name, header) or return_candidates(header)
    if not found and plain(name) == "value":
        found = list(header)
    return header[_only("return", found, header, where)] if found else None


def layouts(cells: Sequence[str], chosen: Chosen, is_monitor: bool, where: str) -> list[Layout]:
    """The logs under this header. There are none if it lacks a return or a counter."""
    header = {at: cell.strip() for at, cell in enumerate(cells) if cell.strip()}
    for name, split in ("Weights & Biases", _wandb_runs), ("Tianshou", _tianshou_runs):
        found = [(run, _layout(own, chosen, False, where)) for run, own in split(header).items()]
        if runs := [layout._replace(format=name, run=run) for run, layout in found if layout]:
            return runs
    layout = _layout(header, chosen, is_monitor, where)
    return [layout] if layout else []


def _layout(header: Header, chosen: Chosen, is_monitor: bool, where: str) -> Layout | None:
    given = {role: at for role, name in chosen.items() if (at := called(name, header))}
    name, table = _format({plain(cell) for cell in header.values()}, is_monitor)
    taken = {at for places in given.values() for at in places}
    free = {at: cell for at, cell in header.items() if at not in taken}
    by_name: dict[str, list[int]] = defaultdict(list)
    for place, cell in free.items():
        by_name[plain(cell)].append(place)

    found = {"return": return_candidates(free)}
    for role, names in table.items():
        found[role] = next((by_name[known] for known in names.split() if known in by_name), [])
    if "step" in given or found.get("step"):
        found.pop("log_step", None)
    if name == "monitor":  # the user's own info_keywords come after r, l and t
        found = {role: at[:1] for role, at in found.items()}
    if "episode" in chosen:
        found.pop("episode_count", None)
    found = {role: at for role, at in (found | given).items() if at and chosen.get(role) != ""}
    if "return" not in found or not found.keys() & COUNTERS:
        return None
    places = {role: _only(role, at, header, where) for role, at in found.items()}
    return Layout(name, places, {role: header[at] for role, at in places.items()})


def _format(names: set[str], is_monitor: bool) -> tuple[str, dict[str, str]]:
    """The format of a header with these names, and that format's names for each role."""
    if is_monitor and names >= {"r", "l"}:
        return "monitor", MONITOR
    for library, table in LIBRARIES.items():
        if all(names.intersection(table[role].split()) for role in ("return", "step")):
            return library, {role: NAMES[role] for role in TEXT_ROLES} | table
    if not return_candidates(dict(enumerate(names))):
        if names >= {"tag", "value"}:
            return "TensorBoard", NAMES | TAGGED_ROWS
        if names >= {"walltime", "step", "value"}:
            return "TensorBoard", NAMES | TENSORBOARD
    return "table", NAMES


def _only(role: str, found: list[int], header: Header, where: str) -> int:
    """The one candidate for a role. If there are several, the error begins with `where`."""
    if len(found) == 1:
        return found[0]
    names = [repr(header[at]) for at in found]
    if len(set(names)) == 1:
        raise InputError(f"{where} more than one column is called {names[0]}. Rename all but one.")
    raise InputError(
        f"{where} the {role} could be {' or '.join(names)}. Choose with --column {role}=NAME."
    )


def _wandb_runs(header: Header) -> dict[str, Header]:
    """A chart's export has its x axis, and then `RUN - METRIC` with its __MIN and __MAX."""
    split = {at: cell.rpartition(" - ") for at, cell in header.items()}
    metrics = Counter(re.sub("__M(IN|AX)$", "", name) for run, _, name in split.values() if run)
    if max(metrics.values(), default=0) < 2:
        return {}
    runs: dict[str, Header] = defaultdict(dict)
    for at, (run, _, name) in split.items():
        if run and not name.endswith(("__MIN", "__MAX")):
            runs[run][at] = name
    axis = {at: name for at, (run, _, name) in split.items() if not run}
    # The axis called Step is _step. A run's own copy of the axis adds nothing.
    axis = {at: "_step" if name.lower() == "step" else name for at, name in axis.items()}
    return {
        run: axis | {at: name for at, name in own.items() if name not in axis.values()}
        for run, own in runs.items()
    }


def _tianshou_runs(header: Header) -> dict[str, Header]:
    """A merged file has the mean `rew`, its deviation `rew:shaded`, and `rew:FILE` for a seed."""
    split = {at: cell.partition(":") for at, cell in header.items()}
    mean = next((name for name, _, run in split.values() if run.lower() == "shaded"), None)
    axis = {at: header[at] for at, (name, _, _) in split.items() if name != mean}
    return {
        run: axis | {at: name}
        for at, (name, _, run) in split.items()
        if name == mean and run.lower() not in ("", "shaded")
    }
