"""The error replies of the routes that FastAPI serves, and of paths that nothing serves."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from gateway.api import headers
from gateway.api.formats.base import Format
from gateway.api.formats.messages import Messages
from gateway.api.routes import ROUTES
from gateway.errors import MAX_QUOTED_CHARS, ClientError, GatewayError


async def error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, GatewayError):
        return _reply(request, error, {})
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return _reply(request, ClientError(f"`{first['loc'][-1]}` is not valid. {first['msg']}."), {})
    if not isinstance(error, HTTPException):  # The client has left, so nobody reads this reply.
        return Response(status_code=400)

    path = request.scope["path"]
    if path in ROUTES:
        return _reply(request, ClientError(f"{path} takes POST.", status=405), {"allow": "POST"})
    message = f"{error.detail}: {request.method} {path[:MAX_QUOTED_CHARS]}.{_hint(path)}"
    return _reply(request, ClientError(message, status=error.status_code), dict(error.headers or {}))


def _reply(request: Request, error: GatewayError, extra: dict[str, str]) -> Response:
    is_anthropic = request.scope["path"].startswith("/v1/messages") or "anthropic-version" in request.headers
    api_format = Messages() if is_anthropic else Format()
    request_id = headers.request_id(dict(request.scope["headers"]))
    fields = {**headers.for_error(error), "x-request-id": request_id, **extra}
    return Response(api_format.error(error), error.status, fields, "application/json")


def _hint(path: str) -> str:
    if f"/v1{path}" in ROUTES:
        return " The base URL ends in /v1."
    if path.startswith("/v1/v1/"):
        return " This client adds /v1 itself: leave it out of the base URL."
    if path.startswith("/v1/responses/"):
        return " The gateway stores no responses."
    return ""
