import argparse
import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loadtests.cli import bench
from loadtests.run.options import read_workload


def workload(*flags):
    """What `paceline bench` would send with these flags."""
    parser = argparse.ArgumentParser()
    bench.configure(parser)
    return read_workload(parser.parse_args([str(flag) for flag in flags]))


@contextlib.contextmanager
def web_server(answer):
    """Yields its URL. `answer(request)` gives a status and a body, which is ended by closing the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, text = answer(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
