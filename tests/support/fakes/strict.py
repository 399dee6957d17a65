"""An engine with vLLM's checks on a request's length, pictures and history, and vLLM's words for each refusal."""

import json

from tests.support.fakes.server import Fake, as_events, as_json, chunk

_CHARS_PER_TOKEN = 4


def prompt_tokens(body):
    prompt = body.get("prompt") or json.dumps([body.get("tools"), body["messages"]])
    return len(prompt) // _CHARS_PER_TOKEN


def refusal(message, status=400):
    return as_json({"error": {"message": message, "type": "BadRequestError", "code": status}}, status)


class StrictEngine(Fake):
    """A subclass or a test may replace `speak`. `served` and `refused` hold the bodies of the requests."""

    def __init__(self, context=32_768, tells_context=True, max_images=0):
        super().__init__()
        self.context = context
        self.tells_context = tells_context
        self.max_images = max_images
        self.served = []
        self.refused = []

    def speak(self, body):
        """The reply's message."""
        return {"content": "Hello"}

    def answer(self, request):
        if request.path == "/v1/models":
            card = {"id": "m", "max_model_len": self.context if self.tells_context else None}
            return as_json({"object": "list", "data": [card]})
        if request.method == "GET":
            return super().answer(request)
        body = request.body
        if problem := self._problem_with_length(body) or self._problem_with_content(body):
            self.refused.append(body)
            return refusal(problem)
        self.served.append(body)
        return self._reply(body)

    def _problem_with_length(self, body):
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        if limit < 0:
            return f"max_tokens must be at least 1, got {limit}."
        if limit > self.context:
            return f"max_tokens={limit} cannot be greater than max_model_len={self.context}."
        if prompt_tokens(body) + max(1, limit) > self.context:
            # vLLM stops counting at the first token too many.
            return (
                f"This model's maximum context length is {self.context} tokens. However, you requested {limit} output "
                f"tokens and your prompt contains at least {self.context - limit + 1} input tokens, for a total of at "
                f"least {self.context + 1} tokens. Please reduce the length of the input prompt."
            )
        return None

    def _problem_with_content(self, body):
        messages = body.get("messages", ())
        kinds = [part["type"] for one in messages if isinstance(one.get("content"), list) for part in one["content"]]
        if kinds.count("image_url") > self.max_images:
            return f"At most {self.max_images} image(s) may be provided in one prompt."
        if "file" in kinds:
            return "Unknown part type: file"
        if any(tool["type"] != "function" for tool in body.get("tools", ())):
            return "1 validation error: ('body', 'tools', 0, 'type'): Input should be 'function'"
        for call in (call for message in messages for call in message.get("tool_calls") or ()):
            try:
                json.loads(call["function"]["arguments"])
            except ValueError as error:
                return str(error)
        return None

    def _reply(self, body):
        message = {"role": "assistant", **self.speak(body)}
        finish = "tool_calls" if "tool_calls" in message else "stop"
        usage = {"prompt_tokens": prompt_tokens(body), "completion_tokens": 9, "total_tokens": prompt_tokens(body) + 9}
        if body.get("stream"):
            return as_events([chunk(message), chunk({}, finish), chunk({}, choices=[], usage=usage)])
        said = {"text": message["content"]} if "prompt" in body else {"message": message}
        choice = {"index": 0, **said, "finish_reason": finish}
        return as_json(chunk({}, object="chat.completion", choices=[choice], usage=usage))
