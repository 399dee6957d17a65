"""`report.html`: one file that needs no network and runs no script."""

import jinja2
import msgspec
import yaml

from loadtests import wording
from loadtests.analysis import validity
from loadtests.analysis.summary import Summary
from loadtests.analysis.verdict import METRIC_NAMES
from loadtests.report import charts
from loadtests.report.load import describe_load
from loadtests.report.table import side_by_side
from loadtests.workload.profile import Profile


def render(summary: Summary) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("loadtests", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"seconds": wording.seconds, "percent": wording.percent, "times": wording.times}
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        run=summary.run,
        load=describe_load(summary.run),
        metric=METRIC_NAMES.get(summary.verdict.metric),
        table=side_by_side(summary),
        colours=charts.colours(summary),
        charts=charts,
        validity=validity,
        profile_yaml=_as_yaml(summary.run.profile),
    )


def _as_yaml(profile: Profile) -> str:
    """A trip through JSON leaves only the plain types that a profile file holds."""
    settings = msgspec.json.decode(msgspec.json.encode(profile))
    return yaml.safe_dump(settings, sort_keys=False)
