"""The inference routes: for each path, the client's API and the engine's endpoint that serves it."""

from typing import NamedTuple

from gateway.api.formats.base import Format
from gateway.api.formats.messages import Messages
from gateway.api.formats.responses import Responses
from gateway.wire.endpoints import ENDPOINTS, Endpoint


class Route(NamedTuple):
    endpoint: Endpoint
    format: type[Format]


ROUTES = {
    **{spec.path: Route(endpoint, Format) for endpoint, spec in ENDPOINTS.items()},
    "/v1/responses": Route("chat/completions", Responses),
    "/v1/messages": Route("chat/completions", Messages),
}
