"""Whether a checkpoint fits in memory, beside the others that this gateway has loaded or is loading."""

from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from gateway.backends.openvino.messages import LoadPlan
from gateway.backends.openvino.preflight.free_memory import FreeMemory
from gateway.config.openvino import OpenVinoBackendConfig

GIB = 2**30
# A worker needs this much apart from its weights and cache. With the default model it takes 350 to 550 MiB.
RUNTIME_BYTES = 512 * 2**20
RESERVE_BYTES = 128 * 2**20  # A load is stopped when less memory than this is left.
_CONFIGURED_LIMIT = "`memory_limit_gib`"


class MemoryClaim:
    """The memory that one worker has taken or is going to take."""

    def __init__(self, backend: str, plan: LoadPlan, pid: int | None = None) -> None:
        self.backend = backend
        self.plan = plan
        self._pid = pid
        self._loaded = False

    def note_loaded(self, final_plan: LoadPlan) -> None:
        self.plan = final_plan
        self._loaded = True

    def note_process_ended(self) -> None:
        """The claim stands, though nothing of it is resident."""
        self._pid = None

    @property
    def model_bytes(self) -> int:
        """What it takes on its device."""
        return self.plan.weights_bytes + self.plan.cache_bytes

    @property
    def host_bytes(self) -> int:
        """What it takes of the machine's RAM."""
        if self.plan.discrete:
            return RUNTIME_BYTES
        return RUNTIME_BYTES + self.model_bytes

    def is_tight(self, free: FreeMemory) -> bool:
        """Whether RAM lacks room for a second copy of the weights, which a load can briefly make."""
        return not self.plan.discrete and free.size_bytes < self.host_bytes + self.plan.weights_bytes

    def pending_bytes(self) -> int:
        """The RAM that it has yet to take. On a CPU, the cache becomes resident only as it fills."""
        if self._loaded and self.plan.device != "CPU":
            return 0  # A driver allocates everything at once, and that does not show as the process's memory.
        return max(0, self.host_bytes - self.resident_bytes())

    def resident_bytes(self) -> int:
        """The RAM that it holds now, without mapped files, which the machine counts as free."""
        if self._pid is None:
            return 0
        try:
            usage = psutil.Process(self._pid).memory_info()
        except psutil.Error:
            return 0
        mapped_bytes = getattr(usage, "shared", 0)  # Only Linux reports `shared`.
        return int(usage.rss - mapped_bytes)


@dataclass(frozen=True)
class _MemoryBound:
    """One limit, as it applies to one claim."""

    source: str
    total_bytes: int
    others_bytes: int
    needed_bytes: int

    @property
    def left_bytes(self) -> int:
        return max(0, self.total_bytes - self.others_bytes)


class MemoryClaims:
    """The claims of the workers that share a machine."""

    def __init__(self) -> None:
        self._claims: set[MemoryClaim] = set()

    def add(self, claim: MemoryClaim) -> None:
        self._claims.add(claim)

    def remove(self, claim: MemoryClaim) -> None:
        self._claims.discard(claim)

    def shortage(self, claim: MemoryClaim, config: OpenVinoBackendConfig, free: FreeMemory) -> str | None:
        """Why the claim cannot be met beside the others, with the figures."""
        for bound in self._bounds(claim, config, free):
            if bound.needed_bytes > bound.left_bytes:
                return _describe_shortage(claim.plan, bound)
        return None

    def overrun(self, claim: MemoryClaim, config: OpenVinoBackendConfig, free: FreeMemory) -> str | None:
        """The name of the bound that a load in progress is about to break."""
        if free.size_bytes < RESERVE_BYTES:
            return free.source
        if config.memory_limit_gib:
            used_bytes = sum(each.resident_bytes() for each in self._claims if each.backend == claim.backend)
            if used_bytes > config.memory_limit_gib * GIB:
                return _CONFIGURED_LIMIT
        return None

    def _bounds(self, claim: MemoryClaim, config: OpenVinoBackendConfig, free: FreeMemory) -> Iterator[_MemoryBound]:
        others = self._claims - {claim}
        plan = claim.plan
        yield _MemoryBound(
            source=free.source,
            total_bytes=free.size_bytes + claim.resident_bytes() - RESERVE_BYTES,
            others_bytes=sum(other.pending_bytes() for other in others),
            needed_bytes=claim.host_bytes,
        )
        if plan.device_bytes:
            yield _MemoryBound(
                source=f"the memory of {plan.device}",
                total_bytes=plan.device_bytes,
                others_bytes=sum(other.model_bytes for other in others if other.plan.device == plan.device),
                needed_bytes=claim.model_bytes,
            )
        if config.memory_limit_gib:
            yield _MemoryBound(
                source=_CONFIGURED_LIMIT,
                total_bytes=int(config.memory_limit_gib * GIB),
                others_bytes=sum(other.host_bytes for other in others if other.backend == claim.backend),
                needed_bytes=claim.host_bytes,
            )


MACHINE = MemoryClaims()  # All backends share these claims, including those of a config that is being replaced.


def _describe_shortage(plan: LoadPlan, bound: _MemoryBound) -> str:
    shares = f"weights {_gib(plan.weights_bytes)}, cache and state {_gib(plan.cache_bytes)}"
    left = _gib(bound.left_bytes)
    if bound.others_bytes:
        left += " after the other checkpoints"
    return f"not enough memory: it needs {_gib(bound.needed_bytes)} ({shares}), but {bound.source} leaves {left}"


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / GIB:.2f} GiB"
