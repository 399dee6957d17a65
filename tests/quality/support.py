"""An engine whose answers a test decides, and EEE records as a publisher would write them."""

import json

from tests.support.fakes.server import Fake, as_json


class Oracle(Fake):
    """`decide(body)` gives the reply's text, its whole choice, or an HTTP status. None drops the connection."""

    def __init__(self, models):
        super().__init__()
        self.models = models
        self.decide = lambda body: ""

    @property
    def bodies(self):
        return [request.body for request in self.posts]

    def answer(self, request):
        if request.method == "GET":
            return as_json({"data": [{"id": model} for model in self.models]})
        match self.decide(request.body):
            case int(status):
                error = {"message": f"injected fault in {request.body['messages']}"}
                headers = {"retry_after": "3"} if status in (429, 503) else {}
                return as_json({"error": error}, status, **headers)
            case str(text):
                return completion({"message": {"role": "assistant", "content": text}})
            case dict(choice):
                return completion(choice)
        return None


def completion(choice):
    return as_json({"choices": [{"index": 0, "finish_reason": "stop"} | choice]})


def result(score, task="maths", metric="pass@1", seeds=None, **config):
    return {
        "evaluation_name": task,
        "source_data": {"dataset_name": task, "source_type": "other"},
        "metric_config": {"evaluation_description": metric, "lower_is_better": False, "max_score": 1.0} | config,
        "score_details": {"score": score, "details": {"seed_scores": json.dumps(seeds)} if seeds else {}},
    }


def write_record(path, checkpoint, *results, digest=None, **fields):
    """With a `digest`, it stands for one of `paceline eval`."""
    record = {
        "schema_version": "0.2.2",
        "retrieved_timestamp": "1700000000.5",
        "source_metadata": {"source_organization_name": "A publisher"},
        "eval_library": {"name": "paceline" if digest else "lighteval", "version": "1"},
        "model_info": {"id": checkpoint, "additional_details": {"task_digest": digest} if digest else {}},
        "evaluation_results": list(results),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record | fields))
    return path
