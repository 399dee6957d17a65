"""Serves the running test's metrics: on `--metrics-port`, and at /metrics in Locust's web UI."""

import logging
import sys

import prometheus_client
from locust.env import Environment

from loadtests.errors import UsageError
from loadtests.generator.metrics import REGISTRY

log = logging.getLogger(__name__)


def serve_metrics(environment: Environment) -> None:
    options = environment.parsed_options
    assert options
    if options.metrics_port:
        on_every_interface = options.web_host in ("", "*")
        _listen("0.0.0.0" if on_every_interface else options.web_host, options.metrics_port)
    if environment.web_ui and environment.web_ui.app:
        environment.web_ui.app.add_url_rule("/metrics", "metrics", _metrics_page)


def _listen(host: str, port: int) -> None:
    try:
        prometheus_client.start_http_server(port, host, REGISTRY)
    except OSError as error:
        log.error("Cannot serve metrics on %s:%s: %s.", host, port, error.strerror)
        sys.exit(UsageError.exit_code)


def _metrics_page() -> tuple[bytes, dict[str, str]]:
    return prometheus_client.generate_latest(REGISTRY), {"content-type": prometheus_client.CONTENT_TYPE_LATEST}
