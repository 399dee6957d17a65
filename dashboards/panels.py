"""The kinds of panel that the dashboards are made of, and the frame around them."""

import itertools
from collections.abc import Mapping, Sequence
from enum import StrEnum
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, statetimeline, table, text, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.text import TextMode

DATA_SOURCE = common.DataSourceRef("prometheus", "paceline-prometheus")
UID_PREFIX = "paceline-"
_TAG = "paceline"
_GRID_WIDTH = 24
# The series from whose labels each variable takes its choices.
_VARIABLE_SERIES = {
    "model": "paceline_target_up",
    "variant": 'paceline_target_up{model=~"$model"}',
    "backend": 'paceline_target_up{model=~"$model", variant=~"$variant"}',
    "source": "paceline_requests_total",
    "target": "paceline_load_requests_total",
}

Row = Sequence[Builder[model.Panel]]
_Panel = TypeVar("_Panel", stat.Panel, timeseries.Panel, statetimeline.Panel, table.Panel)


class Unit(StrEnum):
    COUNT = "short"
    SECONDS = "s"
    SHARE = "percentunit"
    REQUESTS_PER_S = "reqps"
    TOKENS_PER_S = "suffix: tokens/s"


class Column(NamedTuple):
    title: str
    unit: Unit
    query: str


def board(uid: str, title: str, description: str, variables: Sequence[str], rows: Sequence[Row]) -> model.Dashboard:
    """The panels of a row share its width."""
    links = dashboard.DashboardLink("Paceline").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    links.build().placement = None  # type: ignore[assignment]  # the SDK's default hides them in a menu
    builder = (
        dashboard.Dashboard(title)
        .uid(UID_PREFIX + uid)
        .description(description)
        .tags([_TAG])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(links.include_vars(True).keep_time(True))
        .variables([_variable(name) for name in variables])
    )
    panel_ids = itertools.count(1)
    for row in rows:
        assert _GRID_WIDTH % len(row) == 0, "the panels of a row must fill it"
        for panel in row:
            built = panel.build()
            assert built.grid_pos
            built.id_val = next(panel_ids)
            built.grid_pos.w = _GRID_WIDTH // len(row)
            builder.with_panel(panel)
    return builder.build()


def note(markdown: str) -> text.Panel:
    """One line of text, without a title."""
    return text.Panel().mode(TextMode.MARKDOWN).content(markdown).transparent(True).height(2)


def figure(title: str, description: str, unit: Unit, query: str, red_from: float | None = None) -> stat.Panel:
    """One large number."""
    steps = [model.Threshold(None, "text")]
    if red_from is not None:
        steps.append(model.Threshold(red_from, "red"))
    panel = (
        _described(stat.Panel(), title, description, height=4)
        .with_target(_query(0, query).instant())
        .unit(unit)
        .mappings([_no_traffic()])
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(options.ReduceDataOptions().calcs(["last"]))
    )
    if unit is Unit.COUNT:
        panel.decimals(0)
    return panel


def graph(
    title: str, description: str, unit: Unit, lines: Mapping[str, str], stacked: bool = False
) -> timeseries.Panel:
    """`lines` maps each legend to its query."""
    queries: list[Builder[Dataquery]] = []
    for number, (legend, query) in enumerate(lines.items()):
        queries.append(_query(number, query).range().legend_format(legend))
    stacking = common.StackingMode.NORMAL if stacked else common.StackingMode.NONE
    return (
        _described(timeseries.Panel(), title, description, height=8)
        .targets(queries)
        .unit(unit)
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .fill_opacity(40 if stacked else 0)
        .stacking(options.StackingConfig().mode(stacking))
        .legend(_legend())
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI).sort(common.SortOrder.DESCENDING))
    )


def states(title: str, description: str, legend: str, query: str, colours: Mapping[str, str]) -> statetimeline.Panel:
    """`colours` names the values 0, 1, 2, ... in order."""
    named = {}
    for value, (name, colour) in enumerate(colours.items()):
        named[str(value)] = model.ValueMappingResult(name, colour)
    return (
        _described(statetimeline.Panel(), title, description, height=7)
        .with_target(_query(0, query).range().legend_format(legend))
        .mappings([model.ValueMap(named)])
        # The colour is fixed because thresholds would hide the names.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED))
        .legend(_legend())
    )


def comparison(title: str, description: str, columns: Sequence[Column]) -> table.Panel:
    """A row for each set of labels that the columns' queries share."""
    label_order = {"target": 0, "model": 1, "variant": 2, "backend": 3}
    layout = {"excludeByName": {"Time": True}, "indexByName": label_order}
    panel = (
        _described(table.Panel(), title, description, height=7)
        .mappings([_no_traffic()])
        .with_transformation(model.DataTransformerConfig("merge", options={}))
        .with_transformation(model.DataTransformerConfig("organize", options=layout))
    )
    for number, column in enumerate(columns):
        settings = [
            model.DynamicConfigValue("displayName", column.title),
            model.DynamicConfigValue("unit", column.unit),
        ]
        if column.unit is Unit.COUNT:
            settings.append(model.DynamicConfigValue("decimals", 0))
        panel.with_target(_query(number, column.query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(f"Value #{ascii_uppercase[number]}", settings)
    return panel


def _described(panel: _Panel, title: str, description: str, height: int) -> _Panel:
    return panel.title(title).description(description).datasource(DATA_SOURCE).height(height)


def _query(number: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ascii_uppercase[number]).datasource(DATA_SOURCE).expr(expression)


def _legend() -> options.VizLegendOptions:
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    return legend.placement(common.LegendPlacement.BOTTOM)


def _no_traffic() -> model.SpecialValueMap:
    """A share or a percentile of no requests is NaN."""
    result = model.ValueMappingResult("no traffic")
    return model.SpecialValueMap(model.DashboardSpecialValueMapOptions(model.SpecialValueMatch.NULL_AND_NAN, result))


def _variable(name: str) -> dashboard.QueryVariable:
    """`All` matches anything, so that it takes in the requests that reached no target."""
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATA_SOURCE)
        .query(f"label_values({_VARIABLE_SERIES[name]}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(text="All", value="$__all"))
    )
