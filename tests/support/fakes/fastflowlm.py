"""FastFlowLM 0.9.45 as its source reads, around a model that knows one sentence and one tool call."""

import itertools
import threading

from tests.support.fakes.server import Fake, as_events, as_json, chunk

TAG, OTHER_TAG, DEFAULT_TAG = "qwen3.6-moe:35b-a3b", "qwen3:8b", "llama3.2:1b"
_TOKENS = ["The", " capital", " of", " France", " is", " Paris", "."]
_SETTINGS = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty", "think")
_CONTEXT_LETTERS = 2048


class FastFlowLm(Fake):
    def __init__(self):
        super().__init__()
        self.loaded = TAG
        self.settings = {}  # they stay in force until a request sets them again
        self.active = self.peak = 0
        self.npu = threading.Lock()
        self._tool_indexes = itertools.count(5)  # one counter for the whole process

    def answer(self, request):
        match request.path:
            case "/api/version":
                return as_json({"version": "0.9.45"})
            case "/api/ps":
                return as_json({"models": [{"name": self.loaded, "model": self.loaded}]})
            case "/api/npu/status":
                return as_json({"npu_available": not self.active, "active_requests": min(1, self.active)})
            case "/v1/models":
                return as_json(
                    {"data": [{"id": tag, "owned_by": "FastFlowLM"} for tag in (TAG, OTHER_TAG, DEFAULT_TAG)]}
                )
            case "/v1/embeddings":
                data = [{"object": "embedding", "embedding": [0.5, 0.25], "index": 0}]
                return as_json({"object": "list", "data": data, "usage": {"prompt_tokens": 0, "total_tokens": 0}})
            case "/v1/chat/completions" if request.headers["content-type"] == "application/json":
                self.active += 1
                self.peak = max(self.peak, self.active)
                with self.npu:
                    self.active -= 1
                    return self._chat(request.body)
        return as_json({"error": "Not Found"}, 404)

    def _chat(self, body):
        if any(body.get(name, 0) is None for name in (*_SETTINGS, "max_tokens", "stream", "reasoning_effort")):
            return as_json({"error": {"message": "[json.exception.type_error.302] type is null", "code": 500}})
        self.loaded = body["model"] if body["model"] in (TAG, OTHER_TAG) else DEFAULT_TAG
        self.settings |= {name: body[name] for name in _SETTINGS if name in body}
        if "reasoning_effort" in body:
            self.settings["think"] = body["reasoning_effort"] != "none"
        if len(str(body["messages"])) > _CONTEXT_LETTERS:
            return as_json({"error": {"message": "Max length reached!", "type": "model_error", "code": 400}}, 400)

        deltas, reason = [{"content": token} for token in _TOKENS], "stop"
        if body.get("tools"):
            function = {"name": body["tools"][0]["function"]["name"], "arguments": '{"city": "Paris"}'}
            call = {"index": next(self._tool_indexes), "id": "call_1", "type": "function", "function": function}
            deltas, reason = [{"tool_calls": [call]}], "tool_calls"
        if self.settings.get("think"):
            deltas.insert(0, {"reasoning_content": "Let me see."})
        if len(deltas) > (limit := body.get("max_tokens", 4096)):
            deltas, reason = deltas[:limit], "length"
        usage = {"prompt_tokens": 9, "completion_tokens": len(deltas), "total_tokens": 9 + len(deltas)}
        usage |= {"prefill_duration_ttft": 0.1, "decoding_speed_tps": 12.4}
        if not body.get("stream"):
            message = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return as_json({"id": "fastflowlm-chat-completion", "choices": [choice], "usage": usage})
        chunks = [chunk({"role": "assistant", **delta}) for delta in deltas]
        reply = as_events([*chunks, chunk({"content": None}, reason, usage=usage)])
        reply.headers["connection"] = "close"
        return reply
