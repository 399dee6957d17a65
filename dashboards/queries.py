"""PromQL that the dashboards share. Every query adds up over gateway replicas."""

from dataclasses import dataclass

# Grafana fills in what is in braces from a series' labels.
TARGET_LEGEND = "{{model}}:{{variant}}@{{backend}}"
BACKEND_LEGEND = "{{backend}}"
KEY_LEGEND = "{{key}}"

TARGET = "model, variant, backend"
MODEL = 'model=~"$model"'
BACKEND = 'backend=~"$backend"'
SOURCE = 'source=~"$source"'
ON_TARGET = f'{MODEL}, variant=~"$variant", {BACKEND}'

REQUESTS = "paceline_requests_total"
TOKENS = "paceline_tokens_total"
FIRST_TOKEN = "gen_ai_server_time_to_first_token_seconds"
PER_TOKEN = "gen_ai_server_time_per_output_token_seconds"
DURATION = "gen_ai_server_request_duration_seconds"
QUEUE_WAIT = "paceline_queue_wait_seconds"

FAILED = 'outcome=~"backend_error|refused"'
PROMPT = 'type="prompt"'
COMPLETION = 'type="completion"'


def add_up(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def ratio(numerator: str, denominator: str) -> str:
    return f"{numerator} / {denominator}"


@dataclass(frozen=True)
class Traffic:
    """Figures from the counters and histograms that `selector` picks. `growth` says how a series `%s` has grown."""

    selector: str
    growth: str

    def sum(self, counter: str, matcher: str = "", by: str = "") -> str:
        matchers = f"{self.selector}, {matcher}" if matcher else self.selector
        series = f"{counter}{{{matchers}}}"
        return add_up(self.growth.replace("%s", series), by)

    def share(self, counter: str, matcher: str, by: str = "") -> str:
        return ratio(self.sum(counter, matcher, by), self.sum(counter, by=by))

    def percentile(self, percent: int, histogram: str, by: str = "") -> str:
        buckets = self.sum(f"{histogram}_bucket", by=f"{by}, le" if by else "le")
        return f"histogram_quantile({percent / 100}, {buckets})"

    def percentiles(self, histogram: str) -> dict[str, str]:
        return {f"p{percent}": self.percentile(percent, histogram) for percent in (50, 95, 99)}

    def mean(self, histogram: str, by: str = "") -> str:
        return ratio(self.sum(f"{histogram}_sum", by=by), self.sum(f"{histogram}_count", by=by))


PER_SECOND = "rate(%s[$__rate_interval])"
IN_RANGE = "increase(%s[$__range])"

CHOSEN = f"{ON_TARGET}, {SOURCE}"  # These labels match what the dashboard's variables pick.
per_second = Traffic(CHOSEN, PER_SECOND)
in_range = Traffic(CHOSEN, IN_RANGE)
by_key = Traffic('key!=""', PER_SECOND)  # A key's series have none of the variables' labels.


def backend_gauge(name: str, across_replicas: str = "max") -> str:
    """For the backends that serve the chosen models and variants."""
    return f"{across_replicas} by (backend) ({name}) and on (backend) paceline_target_up{{{ON_TARGET}}}"


def inflight(by: str = "") -> str:
    return add_up(f"paceline_inflight_requests{{{ON_TARGET}}}", by)


def queued(by: str = "") -> str:
    return add_up(f"paceline_queued_requests{{{MODEL}}}", by)
