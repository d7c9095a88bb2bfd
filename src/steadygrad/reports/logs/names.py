"""A label and a seed for each log that does not give its own, from the name of its file."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

Name = tuple[str, int | None]  # a label and a seed

# TensorBoard names a download run-RUN-tag-TAG.csv, or else only after the run.
TAGGED = re.compile(r"(?:run[-_])?(.*?)[-,]tag[-_](.*?)(?: \(\d+\))?", re.IGNORECASE)
# A download that was renamed after one of the usual other tags.
OTHER_TAG = re.compile(
    r".*(loss|len_mean|episodic_length|fps|learning_rate|explained_variance|approx_kl)|entropy",
    re.IGNORECASE,
)
# Parts of a file's name that say what it holds, not which run it is from.
BOILERPLATE = re.compile(
    r"(^|[._-])(monitor|progress)$|^(episodes|logs?|results?|returns|rewards)$"
    r"|^test_rew(ard)?(_\d+seeds)?$|^wandb_export.*",
    re.IGNORECASE,
)
SEED = re.compile(
    r"(?:^|[/ .,_-])(?:seed|run|trial)[ _=-]?(\d+)(?=$|[/ .,_-])"
    r"|(?:^|/)(\d+)(?=$|/\d{6}-\d{6}$)"  # Tianshou has a folder for the time below the seed's
    r"|_s(\d+)$"  # Spinning Up
    r"|__(\d+)__\d{10}$",  # CleanRL
    re.IGNORECASE,
)
RLLIB_TRIAL = re.compile(r"_[0-9a-f]{5}_\d{5}_(\d+)(?=_)")
TIME = re.compile(r"[_/]?(\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d-?|(?<!\d)(\d{6}-|\d{4}_)\d{6}(?!\d))")
NUMBERED = re.compile(r"(.*[^\W\d])[ _-](\d+)")


def run_and_tag(path: Path) -> tuple[str, str | None]:
    """The run and the tag in the name of a TensorBoard download."""
    tagged = TAGGED.fullmatch(path.stem)
    return (tagged[1], tagged[2]) if tagged else (path.stem, None)


def name_files(paths: Sequence[Path]) -> list[Name]:
    """`ppo/seed_3/monitor.csv` and `ppo-seed3.csv` are both seed 3 of ppo."""
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps a link's name)
    names = [path.parent / BOILERPLATE.sub("", run_and_tag(path)[0]) for path in paths]
    root = Path(os.path.commonpath([name.parent for name in names]))
    return name_runs([name.relative_to(root).as_posix() for name in names], root.name)


def name_runs(names: Sequence[str], default_label: str) -> list[Name]:
    """The label and seed in each of the names of several runs."""
    split = map(_split_seed, names)
    return _pool_numbered([(label or default_label, seed) for label, seed in split])


def _split_seed(name: str) -> Name:
    found = SEED.search(name) or RLLIB_TRIAL.search(name)
    if not found:
        return name.strip("/ ._-"), None
    folders, _, before = name[: found.start() + 1].rpartition("/")
    # A trial's id and the time of its start differ between the seeds of one variant.
    own = RLLIB_TRIAL.sub("", before[:-1] + "_")[:-1] + name[found.end() :]
    own = TIME.sub("", own).strip("/ .,_-")
    # Spinning Up repeats an experiment's name in the folder of each seed.
    label = folders if folders.rpartition("/")[2] == own else f"{folders}/{own}"
    return label.strip("/ ._-"), int(found[found.lastindex or 0])


def _pool_numbered(named: list[Name]) -> list[Name]:
    """PPO_1, PPO_2 and PPO_3 count seeds. hidden_64 and hidden_128 do not."""
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for index, (label, seed) in enumerate(named):
        if seed is None and (numbered := NUMBERED.fullmatch(label)):
            series[numbered[1]][index] = int(numbered[2])
    for label, numbers in series.items():
        first, *rest = sorted(numbers.values())
        if rest and first <= 1 and rest == list(range(first + 1, first + len(numbers))):
            for index, number in numbers.items():
                named[index] = label, number
    return named
