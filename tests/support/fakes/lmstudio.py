"""LM Studio as its REST documentation reads, with one model loaded and one only downloaded."""

from tests.support.fakes.server import Fake, as_json, chat_reply

LOADED = "google/gemma-3-270m"
DOWNLOADED = "qwen/qwen3-vl-4b"
CONTEXT = 4096


class LmStudio(Fake):
    def answer(self, request):
        match request.path:
            case "/v1/models":
                cards = [{"id": key, "owned_by": "organization_owner"} for key in (LOADED, DOWNLOADED)]
                return as_json({"object": "list", "data": cards})
            case "/api/v1/models":
                instance = {"id": LOADED, "config": {"context_length": CONTEXT, "parallel": 4}}
                return as_json({"models": [_model(LOADED, [instance], False), _model(DOWNLOADED, [], True)]})
            case "/v1/chat/completions":
                return chat_reply(request)
        return as_json({"error": f"Unexpected endpoint or method. ({request.method} {request.path})"})


def _model(key, instances, vision):
    capabilities = {"vision": vision, "trained_for_tool_use": False}
    return {"key": key, "loaded_instances": instances, "max_context_length": 32768, "capabilities": capabilities}
