"""Turns a client's request into the call that one target gets, and adjusts what that target could not take."""

from collections.abc import Mapping
from typing import Any

from gateway.backends.base import Call
from gateway.dispatch import old_parts
from gateway.dispatch.output_limit import OutputLimit
from gateway.errors import ClientError
from gateway.routing.admission.eligibility import media_to_leave_out
from gateway.routing.decisions import Placed
from gateway.wire.defaults import merge_fields
from gateway.wire.history import Part
from gateway.wire.request import LENGTH_FIELDS, Request, drop_empty_tools, length_limit


class CallBuilder:
    """It serves one attempt, and never changes the request. So after a failover the next target gets all of it."""

    def __init__(self, request: Request, placement: Placed, now: float) -> None:
        self.adjusted = set(request.adjusted)
        self._request = request
        self._target = placement.target.spec
        self._is_streamed = placement.ticket.streamed
        self._left_out: list[Part] = []
        if request.media:
            self._left_out = old_parts.of_kinds(request, media_to_leave_out(request, placement.target, now))
        self._offers_hosted_tools = True

        asked = length_limit(request.body) if request.generates else None
        if asked is None and request.generates and self._target.defaults:
            asked = length_limit(self._target.defaults)
        prompt_tokens = placement.ticket.demand.prompt_tokens
        self._limit = OutputLimit(asked, request, placement.target, prompt_tokens) if asked else None

    def build(self, headers: Mapping[str, str]) -> Call:
        request = self._request
        body = merge_fields(self._target.defaults, request.body)
        body["model"] = self._target.served_name
        self._set_stream(body)
        if self._limit and self._limit.is_changed:
            self.adjusted.add("max_tokens")
            for name in LENGTH_FIELDS:
                body.pop(name, None)
            if self._limit.tokens:
                body["max_tokens"] = self._limit.tokens
        if self._left_out:
            self.adjusted.add("media")
            body["messages"] = old_parts.messages_without(request, self._left_out)
        if not self._offers_hosted_tools:
            self.adjusted.add("hosted_tools")
            _remove_hosted_tools(body)
        return Call(request.endpoint, body, self._is_streamed, headers, request.thinking, self.adjusted)

    def adjust_after(self, refusal: ClientError) -> bool:
        """Returns whether the next call will differ in a way that may get past the engine's refusal."""
        if self._limit and self._limit.cut_after(refusal):
            return True
        if not self._request.is_chat:
            return False
        left_out = set(map(id, self._left_out))
        if more := [part for part in old_parts.refused_by(refusal, self._request) if id(part) not in left_out]:
            self._left_out += more
            return True
        if self._offers_hosted_tools and "tool" in refusal.message.lower() and _can_spare_tools(self._request.body):
            self._offers_hosted_tools = False
            return True
        return False

    def _set_stream(self, body: dict[str, Any]) -> None:
        if self._is_streamed:
            body["stream"] = True
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        else:
            body.pop("stream_options", None)
            if body.get("stream"):  # The client asked for a stream from an endpoint that has none.
                del body["stream"]


def _is_hosted(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get("type") not in (None, "function", "custom")


def _can_spare_tools(body: dict[str, Any]) -> bool:
    """A chat's hosted tools reach the engine at first, because it may be the provider that has them."""
    tools = body.get("tools")
    if not isinstance(tools, list) or not any(map(_is_hosted, tools)):
        return False
    choice = body.get("tool_choice")
    return not (_is_hosted(choice) or (choice == "required" and all(map(_is_hosted, tools))))


def _remove_hosted_tools(body: dict[str, Any]) -> None:
    body["tools"] = [tool for tool in body["tools"] if not _is_hosted(tool)]
    drop_empty_tools(body)
