"""Whether a checkpoint fits in memory, beside the others that this gateway has loaded or is loading."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import psutil

from gateway.backends.openvino.messages import LoadPlan
from gateway.config.openvino import OpenVinoBackendConfig

GIB = 2**30
RUNTIME_BYTES = 512 * 2**20  # a worker apart from its weights and cache: 350 to 550 MiB with the default model
RESERVE_BYTES = 128 * 2**20  # a load is stopped when less is left

# The limit, the usage, and the prefix of the page-cache figures in memory.stat.
_CGROUP_V2 = ("memory.max", "memory.current", "")
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


@dataclass(frozen=True)
class FreeMemory:
    free_bytes: int
    source: str


@dataclass(eq=False)
class MemoryClaim:
    backend: str
    plan: LoadPlan
    pid: int | None = None
    loaded: bool = False

    @property
    def model_bytes(self) -> int:
        return self.plan.weights_bytes + self.plan.cache_bytes

    @property
    def host_bytes(self) -> int:
        return RUNTIME_BYTES + (0 if self.plan.discrete else self.model_bytes)

    def pending_bytes(self) -> int:
        """What it has yet to take. A CPU's cache is touched as it fills; a driver allocates at once, and unseen."""
        return 0 if self.loaded and self.plan.device != "CPU" else max(0, self.host_bytes - self.resident_bytes())

    def resident_bytes(self) -> int:
        """Without mapped files, which the machine counts as free."""
        with contextlib.suppress(psutil.Error):
            if self.pid:
                usage = psutil.Process(self.pid).memory_info()
                return int(usage.rss - getattr(usage, "shared", 0))
        return 0


claims: set[MemoryClaim] = set()  # of all backends, since they share the machine


def shortage(claim: MemoryClaim, config: OpenVinoBackendConfig, room: FreeMemory) -> str | None:
    """Why the claim cannot be met beside the others, and the choices."""
    others, plan = claims - {claim}, claim.plan
    promised = sum(other.pending_bytes() for other in others)
    bounds = [(claim.host_bytes, room.free_bytes + claim.resident_bytes() - RESERVE_BYTES, promised, room.source)]
    if plan.device_bytes:
        taken = sum(other.model_bytes for other in others if other.plan.device == plan.device)
        bounds.append((claim.model_bytes, plan.device_bytes, taken, f"the memory of {plan.device}"))
    if config.memory_limit_gib:
        taken = sum(other.host_bytes for other in others if other.backend == claim.backend)
        bounds.append((claim.host_bytes, int(config.memory_limit_gib * GIB), taken, "`memory_limit_gib`"))
    for need, total, taken, source in bounds:
        if need > total - taken:
            return (
                f"not enough memory: it needs {gib(need)} (weights {gib(plan.weights_bytes)}, cache and state "
                f"{gib(plan.cache_bytes)}), but {source} leaves {gib(max(0, total - taken))}"
                f"{' after the other checkpoints' if taken else ''}. Free some memory, use a smaller build, lower "
                "`cache_tokens` or `max_concurrency`, or set `force_load: true`"
            )
    return None


def overrun(claim: MemoryClaim, config: OpenVinoBackendConfig, room: FreeMemory) -> str | None:
    """Which bound a load in progress is about to break."""
    if room.free_bytes < RESERVE_BYTES:
        return room.source
    used = sum(other.resident_bytes() for other in claims if other.backend == claim.backend)
    return "`memory_limit_gib`" if config.memory_limit_gib and used > config.memory_limit_gib * GIB else None


def measure_room(root: Path = Path("/")) -> FreeMemory:
    rooms = [FreeMemory(psutil.virtual_memory().available, "free RAM")]
    for folder, (limit, usage, prefix) in _cgroups(root):
        with contextlib.suppress(OSError, ValueError, KeyError):  # no such controller, or "max"
            free = int((folder / limit).read_text()) - int((folder / usage).read_text())
            stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            page_cache = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
            rooms.append(FreeMemory(free + page_cache, "the cgroup's memory limit"))
    return min(rooms, key=lambda room: room.free_bytes)


def _cgroups(root: Path) -> list[tuple[Path, tuple[str, str, str]]]:
    """This process's memory cgroup and those above it, any of which may hold the limit."""
    found = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                group, files = Path(name.lstrip("/")), _CGROUP_V1 if controllers else _CGROUP_V2
                found += [(root / "sys/fs/cgroup" / controllers / part, files) for part in (group, *group.parents)]
    return found


def gib(size_bytes: int) -> str:
    return f"{size_bytes / GIB:.2f} GiB"
