"""Turns a client's request into the call that one target gets."""

from collections.abc import Mapping

from gateway.backends.base import Call
from gateway.routing.catalog.specs import TargetSpec
from gateway.wire.defaults import merge_fields
from gateway.wire.request import Request


def build_call(request: Request, target: TargetSpec, headers: Mapping[str, str], *, streamed: bool) -> Call:
    body = merge_fields(target.defaults, request.body)
    body["model"] = target.served_name
    if streamed:
        body["stream"] = True
        body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    else:
        body.pop("stream_options", None)
        if body.get("stream"):  # The client asked for a stream from an endpoint that has none.
            del body["stream"]
    return Call(request.endpoint, body, streamed, headers)
