"""`report.html`: one file that needs no network and runs no script."""

import jinja2
import msgspec
import yaml

from loadtests import wording
from loadtests.analysis import validity
from loadtests.analysis.summary import Summary
from loadtests.report import charts, curve_charts, table
from loadtests.report.load import describe_load
from loadtests.report.overview import overview
from loadtests.report.styles import styles
from loadtests.workload.profile import Profile


def render(summary: Summary) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("loadtests", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"seconds": wording.seconds, "percent": wording.percent}
    entries = table.entries(summary)
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        run=summary.run,
        load=describe_load(summary.run),
        latency_heading=table.TIME_HEADINGS[summary.latency],
        throughput_heading=table.THROUGHPUT_HEADINGS[summary.throughput],
        times=table.measured_times(summary),
        overview=overview(summary),
        entries=entries,
        tables={
            "Latency": table.time_lines(entries),
            "Throughput": table.throughput_lines(entries),
            "Requests": table.request_lines(entries) + table.target_lines(entries),
        },
        styles=styles(summary),
        charts=charts,
        curve_charts=curve_charts,
        wording=wording,
        validity=validity,
        profile_yaml=_as_yaml(summary.run.profile),
    )


def _as_yaml(profile: Profile) -> str:
    """A trip through JSON leaves only the plain types that a profile file holds."""
    settings = msgspec.json.decode(msgspec.json.encode(profile))
    return yaml.safe_dump(settings, sort_keys=False)
