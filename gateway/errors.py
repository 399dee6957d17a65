"""What can go wrong, as a tree, so that routing asks about a type and never reads a message.

* ConfigError
* GatewayError
  * ClientError              The request is at fault, as far as the one who refused it can tell.
    * NotFound
    * Unfit                  This target cannot take the request, but another might.
      * ContextExceeded
      * MediaUnsupported
      * HintsRefused         The engine does not know the length hints. The next call to it leaves them out.
  * Refused                  The gateway declines, as when nothing is up or the queue is full.
    * Paused                 Every target that would do has asked for a pause.
    * RateLimited            The key is past one of its rates.
    * DeadlineMissed         Generation cannot start, or did not start, by the request's deadline.
  * BackendError             The attempt failed. routing/failures.py decides who is to blame.
    * Unreachable
      * HostSilent           Not even a refusal came, so open connections to it are probably dead too.
    * BackendTimeout
    * CredentialsRefused     The backend wants a key, or another one.
    * StartFailed            The gateway's own code for the backend could not be started.
    * Overloaded             The backend asks for a pause.
      * ContextCrowded       Requests that fit alone overflowed a shared context. The next call waits for room.
    * ModelUnavailable       One model is missing, or failed to load. The engine's others are not affected.
    * EngineError            The engine reported an error, which the request may have caused.
      * EmptyReply           The reply has nothing in it.
    * OwnTrouble             The cause lies in the gateway, so no backend is blamed and no other is tried.
      * OutOfResources       It has no descriptor or memory for a connection.
      * ReplyTooLarge        The reply is past one of its size limits.
"""

from typing import Any, ClassVar, Self

MAX_QUOTED_CHARS = 200  # A message quotes at most this much of a name or path that a client sent.


class ConfigError(Exception):
    """The message names the file, the key and the likely fix."""


class GatewayError(Exception):
    """An error that a client may see, so its message holds no key and no file path."""

    status = 500
    code: str | None = None
    type: ClassVar[str] = "server_error"

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        param: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status or self.status
        self.code = code or self.code
        self.param = param
        self.retry_after_s = retry_after_s

    def detached(self) -> Self:
        """Lets go of the frames that it passed through. They hold the request's body, often in a reference cycle."""
        self.__cause__ = None
        self.__context__ = None
        return self.with_traceback(None)

    def to_openai(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": self.type, "param": self.param, "code": self.code}}


class ClientError(GatewayError):
    status = 400
    type = "invalid_request_error"


class NotFound(ClientError):
    status = 404
    code = "model_not_found"


class Unfit(ClientError):
    code = "unsupported_request"


class ContextExceeded(Unfit):
    code = "context_length_exceeded"


class MediaUnsupported(Unfit):
    code = "unsupported_input"


class HintsRefused(Unfit):
    code = "hints_refused"


class Refused(GatewayError):
    status = 503


class Paused(Refused):
    status = 429
    code = "no_target"


class RateLimited(Refused):
    status = 429
    type = "rate_limit_error"


class DeadlineMissed(Refused):
    status = 429
    code = "deadline_exceeded"


class BackendError(GatewayError):
    status = 502
    code = "backend_error"


class Unreachable(BackendError):
    code = "backend_unreachable"


class HostSilent(Unreachable):
    pass


class BackendTimeout(BackendError):
    status = 504
    code = "backend_timeout"


class CredentialsRefused(BackendError):
    pass


class StartFailed(BackendError):
    pass


class Overloaded(BackendError):
    status = 503
    code = "backend_overloaded"


class ContextCrowded(Overloaded):
    pass


class ModelUnavailable(BackendError):
    pass


class EngineError(BackendError):
    status = 500


class EmptyReply(EngineError):
    status = 502
    code = "empty_reply"


class OwnTrouble(BackendError):
    pass


class OutOfResources(OwnTrouble):
    status = 503
    code = "out_of_resources"


class ReplyTooLarge(OwnTrouble):
    code = "reply_too_large"
