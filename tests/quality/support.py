"""An engine whose answers a test decides, and EEE records as a publisher would write them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Oracle(ThreadingHTTPServer):
    """`answer(body)` gives the reply's text, its whole choice, or an HTTP status."""

    request_queue_size = 128

    def __init__(self, models):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.bodies, self.answer = models, [], lambda body: ""
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients may leave."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": model} for model in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        answer = self.server.answer(body)
        if isinstance(answer, int):
            return self._send(answer, {"error": {"message": f"injected fault in {body['messages']}"}})
        choice = {"message": {"role": "assistant", "content": answer}} if isinstance(answer, str) else answer
        return self._send(200, {"choices": [{"index": 0, "finish_reason": "stop"} | choice]})

    def _send(self, status, value):
        content = json.dumps(value).encode()
        self.send_response(status)
        if status in (429, 503):
            self.send_header("retry-after", "3")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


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
