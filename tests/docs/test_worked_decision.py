"""The decision that docs/routing.md works through is the one that the router makes."""

import pytest

from gateway.routing.job import Job
from gateway.routing.prediction.work import Rates
from gateway.wire.gauges import Load
from gateway.wire.probe import Probe, ServedModel
from gateway.wire.request import parse_request
from tests.docs.pages import section
from tests.routing.support import Caller, Desk, config

TEXT = section("routing", "A decision, worked through")
PROMPT = "x" * 3960  # Before anything is learned, this is taken for 1,000 tokens.
PROBES_TO_SETTLE = 30  # The router believes an engine's gauges by degrees.


def columns():
    """Each backend's figures in the page's table, by the name of their row."""
    header, _, *rows = [line.strip("|").split("|") for line in TEXT.splitlines() if line.startswith("|")]
    names = [cell.strip(" `") for cell in header[1:]]
    return {name: {row[0].strip(): float(row[place]) for row in rows} for place, name in enumerate(names, start=1)}


def set_up(desk, name, figures):
    backend = desk.backend(name)
    [target] = backend.targets
    target.state.speed.measured_at = desk.now
    target.state.speed.rates = Rates(
        call_s=figures["Rate for a call"],
        prefill_token_s=figures["Rate for a prompt token"],
        attention_pair_s=0,
        step_s=figures["Rate for a step"],
        sequence_s=figures["Rate for each request in a step"],
        context_token_s=0,
        request_ahead_s=0,
    )
    load = Load(running=int(figures["Other requests"]), waiting=0)
    for _ in range(PROBES_TO_SETTLE):
        desk.router.probe_began(backend)
        desk.router.probed(backend, Probe({"m": ServedModel()}, slots=8, load=load))


def test_the_router_comes_to_the_same_costs_and_the_same_choice():
    table = columns()
    desk = Desk(config(**{name: {} for name in table}))
    for name, figures in table.items():
        set_up(desk, name, figures)

    request = parse_request("completions", {"model": "m", "prompt": PROMPT, "max_tokens": 100}, 0)
    decision = Caller(desk.router, Job(request)).decision

    assert f"The request goes to `{decision.target.id.backend}`." in TEXT
    assert not decision.is_trial
    estimates = {candidate.target.id.backend: candidate.estimate for candidate in decision.grounds.candidates}
    for name, figures in table.items():
        estimate = estimates[name]
        stated = [figures["Prefill"], figures["Decode"], figures["Delay to others"], figures["Cost"]]
        worked_out = [estimate.prefill_s, estimate.decode_s, estimate.delay_to_others_s, estimate.cost_s]
        assert worked_out == pytest.approx(stated)
