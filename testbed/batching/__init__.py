"""The timing of a simulated engine, apart from any clock or socket. It shares no formula with the router."""

from testbed.batching.base import AnyGeneration, Batcher
from testbed.batching.paged import PagedBatcher
from testbed.batching.simple import SimpleBatcher
from testbed.engine import EngineOptions


def batcher_for(opts: EngineOptions) -> Batcher[AnyGeneration]:
    return PagedBatcher(opts) if opts.kv_tokens else SimpleBatcher(opts)
