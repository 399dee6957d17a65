"""An engine of no particular kind, whose list of models a test can change or break."""

from tests.support.fakes.server import Fake, as_json


class Shelf(Fake):
    def __init__(self, *models):
        super().__init__()
        self.models = list(models)

    def answer(self, request):
        if request.path == "/v1/models":
            return as_json({"object": "list", "data": [{"id": name, "object": "model"} for name in self.models]})
        if request.path == "/v1/embeddings":
            data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
            return as_json({"object": "list", "data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}})
        return super().answer(request)
