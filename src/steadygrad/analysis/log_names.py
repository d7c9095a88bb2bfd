"""A label and a seed for each log that does not give its own, from the name of its file."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

# Parts of a file's name that say what it holds, not which run it is from.
BOILERPLATE = re.compile(
    r"(^|[._-])(monitor|progress)$|^(episodes|logs?|results?|returns|rewards)$"
    r"|^run-(?=.*-tag-)|-tag-.*",
    re.IGNORECASE,
)
SEED = re.compile(r"(?:^|[/ ._-])(?:seed|run|trial)[ _=-]?(\d+)(?=$|[/ ._-])|(?:^|/)(\d+)$", re.I)
NUMBERED = re.compile(r"(.*[^\W\d])[ _-](\d+)")


def name_files(paths: Sequence[Path]) -> list[tuple[str, int | None]]:
    """`ppo/seed_3/monitor.csv` and `ppo-seed3.csv` are both seed 3 of ppo."""
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps a link's name)
    names = [path.parent / BOILERPLATE.sub("", path.stem) for path in paths]
    root = Path(os.path.commonpath([name.parent for name in names]))
    named = []
    for name in names:
        relative = name.relative_to(root).as_posix()
        seed = SEED.search(relative)
        label = relative[: seed.start()] + relative[seed.end() :] if seed else relative
        named.append((label.strip("/ ._-") or root.name, int(seed[1] or seed[2]) if seed else None))
    return _pool_numbered(named)


def _pool_numbered(named: list[tuple[str, int | None]]) -> list[tuple[str, int | None]]:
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
