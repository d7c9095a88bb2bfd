"""The limits that a container or a job scheduler puts on this process, from Linux's cgroups.

A limit binds everything below its group, so all of the groups above ours count too.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def cpu_quota() -> float:
    """The cores' worth of time that this process may use, or infinity."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or version_1:
            case [quota, period] if quota.isdigit():  # no quota is "max" or -1
                quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_left() -> float:
    """The bytes that this process may still take, or infinity."""
    left = [math.inf]
    for group in _groups("memory"):
        words = _words(group / "memory.stat")
        stats = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        # Version 1 also tells of a limit on a group that the container cannot see.
        limit = min([*limits, stats.get("hierarchical_memory_limit", math.inf)])
        used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
        # Cached files count as used, but the kernel drops them to make room.
        cached = sum(
            stats.get(f"total_{name}", stats.get(name, 0))
            for name in ("active_file", "inactive_file")
        )
        left.append(limit - max(used - cached, 0))
    return max(min(left), 0)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our group and of those above it, in versions 1 and 2."""
    ours = {}
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            ours["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            ours["cgroup"] = PurePosixPath(path)

    for line in _text(ROOT / "proc/self/mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        kind = file_system.partition(" ")[0]
        if kind not in ours:
            continue
        # A container's mount shows only a part of the hierarchy, from `top` down.
        top, mount_point = map(_unescaped, mount.split()[3:5])
        if ours[kind].is_relative_to(top):
            group = ours[kind].relative_to(top)
            for level in (group, *group.parents):
                yield ROOT / mount_point.lstrip("/") / level


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _numbers(group: Path, *files: str) -> list[int]:
    return [int(word) for file in files for word in _words(group / file) if word.isdigit()]


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    """Nothing for a missing file: which exist depends on the system, version and controller."""
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
