import json

from gateway.config.schema import ModelConfig, Routing
from gateway.routing.catalog.specs import TargetId
from gateway.routing.prediction.work import Rates
from loadtests.workload.profile import Objective
from planner.fleet import PlannedBackend, PlannedFleet, PlannedTarget
from planner.plan import Question, make_plan
from planner.reading import read_traffic
from planner.schedule import PREFILL_FIRST

NEXT_TO_NOTHING = 1e-15
# A prompt of 1,000 tokens takes 0.1 s, and each later token 0.01 s.
ROUND = Rates._make([NEXT_TO_NOTHING] * len(Rates._fields))._replace(prefill_token_s=1e-4, step_s=0.01)


def backend(name, rates=ROUND, slots=1, cache_tokens=100_000, largest_batch=1, schedule=PREFILL_FIRST):
    target = PlannedTarget(
        id=TargetId("m", "base", name),
        checkpoint="m",
        context=None,
        quality=None,
        rates=rates,
        largest_batch=largest_batch,
        longest_prompt_tokens=1000,
    )
    return PlannedBackend(
        name=name,
        role="primary",
        max_concurrency=None,
        slots=slots,
        cache_tokens=cache_tokens,
        schedule=schedule,
        targets=[target],
    )


def fleet(*backends):
    return PlannedFleet(backends=backends, routing=Routing(), models={"m": ModelConfig()})


def line(time, **fields):
    """On `ROUND` and alone, it takes 0.1 s to its first token and 0.5 s in all."""
    usual = {"id": f"r{time}", "model": "m", "priority": "normal", "prompt_tokens": 1000, "output_tokens": 41}
    return json.dumps({"time": time} | usual | fields) + "\n"


def traffic_of(folder, lines):
    path = folder / "requests.log"
    path.write_text("".join(lines))
    return read_traffic([path], users=2)


def plan_of(folder, lines, *backends, objective=None, **question):
    objective = objective or Objective(ttft_s=0.15)
    return make_plan(fleet(*backends), traffic_of(folder, lines), Question(objective=objective, **question))
