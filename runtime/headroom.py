"""How much more memory this process may take: what is free, within its own limits and those of its cgroups."""

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")


class _Files(NamedTuple):
    """Where a version of cgroups has a group's figures. `cache` has the keys of its file pages in memory.stat."""

    limits: tuple[str, ...]
    usage: str
    cache: tuple[str, ...]


_VERSIONS = {
    "cgroup": _Files(("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    "cgroup2": _Files(("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")),
}


def free_memory() -> int:
    """In bytes."""
    import psutil  # slow to import

    return max(min([int(psutil.virtual_memory().available), *_within_limits(), *_within_cgroups()]), 0)


def _within_limits() -> Iterator[int]:
    if sys.platform == "win32":
        return
    import resource

    import psutil

    for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            usage = psutil.Process().memory_info()
            yield limit - getattr(usage, field, usage.rss)  # only Linux and the BSDs report `data`


def _within_cgroups() -> Iterator[int]:
    for folder, files in _cgroups(PROCESS):
        limits = [int(text) for name in files.limits if (text := _read(folder / name).strip()).isdecimal()]
        if limits:
            statistics = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            # The kernel drops cached files before it lets a group fail.
            cached = sum(int(statistics.get(key, 0)) for key in files.cache)
            yield min(limits) - max(int(_read(folder / files.usage) or 0) - cached, 0)


@functools.cache
def _cgroups(process: Path) -> list[tuple[Path, _Files]]:
    """The process's groups and those around them, as far as they are mounted."""
    groups = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    found = []
    for line in _read(process / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        version, *_, options = filesystem.split()
        if version not in groups or version == "cgroup" and "memory" not in options.split(","):
            continue
        root, folder = map(_unescaped, mount.split()[3:5])
        # A container may have its own group mounted as the root, under another name.
        parts = groups[version].relative_to(root).parts if groups[version].is_relative_to(root) else ()
        found += [(Path(folder, *parts[:depth]), _VERSIONS[version]) for depth in range(len(parts) + 1)]
    return found


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
