"""A run's answer. It rests on one load, on a list of loads, or on a sweep's highest rates."""

from msgspec.structs import asdict

from loadtests.analysis import curves
from loadtests.analysis.curves import Crossing
from loadtests.analysis.limits import describe_limits, rank_by_rate
from loadtests.analysis.ranking import Ranking, rank
from loadtests.analysis.results import TargetResult
from loadtests.records.run import Run
from loadtests.workload.profile import Metric, Profile


class SpeedVerdict(Ranking, kw_only=True):
    """With a list of loads, the winner is one that wins at all of them."""

    metric: str
    details: list[str] = []  # These sentences follow the first.
    by_load: list[Ranking] = []
    crossings: list[Crossing] = []
    interleaved: bool = True


def judge(run: Run, results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    profile = run.profile
    if not results:
        verdict = SpeedVerdict(sentence="No verdict: nothing was measured", metric=metric)
    elif profile.sweep:
        verdict = SpeedVerdict(**asdict(rank_by_rate(results)), metric="max_rate")
    elif profile.has_several_loads:
        verdict = _over_loads(profile, results, metric)
    else:
        ranking = rank({result.name: result.overall for result in results}, metric)
        ranking.load = profile.loads[0]
        verdict = SpeedVerdict(**asdict(ranking), metric=metric)
    verdict.interleaved = len(run.setups) == 1 and not (profile.sweep and run.varied)
    verdict.sentence += "." if verdict.interleaved else " (not interleaved)."
    return verdict


def _over_loads(profile: Profile, results: list[TargetResult], metric: Metric) -> SpeedVerdict:
    by_load = curves.rankings(profile, results, metric)
    limits = describe_limits(results)
    if len(results) == 1 or not by_load:
        return SpeedVerdict(sentence=limits, metric=metric, by_load=by_load)

    open_loop = bool(profile.rate)
    # Runs made apart may have loads at which only one target was measured.
    contested = [ranking for ranking in by_load if ranking.best or not ranking.leader] or by_load
    crossings = curves.crossings(contested, results, metric)
    details = [curves.describe_crossing(crossing, open_loop=open_loop) for crossing in crossings]
    details += dict.fromkeys(ranking.sentence for ranking in contested if not ranking.leader)
    return SpeedVerdict(
        sentence=curves.describe_winners(contested, metric, open_loop=open_loop),
        metric=metric,
        leader=_the_same([ranking.leader for ranking in contested]),
        winner=_the_same([ranking.winner for ranking in contested]),
        details=[f"{detail}." for detail in [*details, limits]],
        by_load=by_load,
        crossings=crossings,
    )


def _the_same(names: list[str | None]) -> str | None:
    return names[0] if len(set(names)) == 1 else None
