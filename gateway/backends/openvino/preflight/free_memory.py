"""How much memory this process and its children can still take."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class FreeMemory:
    size_bytes: int
    source: str  # The source tells the operator, in words, what sets the bound.


@dataclass(frozen=True)
class _CgroupLayout:
    mount: str
    limit_file: str
    usage_file: str
    page_cache_stats: tuple[str, ...]  # Each name is that of a line in memory.stat.


# Keyed by the controller that a line of /proc/self/cgroup names. Version 2 of cgroups names none.
_LAYOUTS = {
    "": _CgroupLayout(
        mount="sys/fs/cgroup",
        limit_file="memory.max",
        usage_file="memory.current",
        page_cache_stats=("active_file", "inactive_file"),
    ),
    "memory": _CgroupLayout(
        mount="sys/fs/cgroup/memory",
        limit_file="memory.limit_in_bytes",
        usage_file="memory.usage_in_bytes",
        page_cache_stats=("total_active_file", "total_inactive_file"),
    ),
}


def measure(root: Path = Path("/")) -> FreeMemory:
    """The tightest of free RAM and the cgroups' limits. `root` is where /proc and /sys are."""
    bounds = [FreeMemory(psutil.virtual_memory().available, "free RAM")]
    for folder, layout in _cgroups(root):
        try:
            bounds.append(FreeMemory(_free_bytes(folder, layout), "the cgroup's memory limit"))
        except (OSError, ValueError, KeyError):  # The cgroup has no memory controller, or its limit is "max".
            continue
    return min(bounds, key=lambda bound: bound.size_bytes)


def _cgroups(root: Path) -> Iterator[tuple[Path, _CgroupLayout]]:
    """This process's memory cgroup and those above it, any of which may hold the limit."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # Only Linux has this file.
        return
    for line in lines:
        _, controller, name = line.split(":", 2)
        if layout := _LAYOUTS.get(controller):
            own_group = Path(name.lstrip("/"))
            for group in (own_group, *own_group.parents):
                yield root / layout.mount / group, layout


def _free_bytes(folder: Path, layout: _CgroupLayout) -> int:
    """The page cache counts as free, because the kernel gives it up when memory runs short."""
    limit_bytes = int((folder / layout.limit_file).read_text())
    used_bytes = int((folder / layout.usage_file).read_text())
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    page_cache_bytes = sum(int(stats[name]) for name in layout.page_cache_stats)
    return limit_bytes - used_bytes + page_cache_bytes
