"""Which target holds the highest load."""

from collections import defaultdict

from loadtests import wording
from loadtests.analysis.ranking import MARGIN, Ranking, SpeedComparison, ranked
from loadtests.analysis.results import TargetResult
from loadtests.wording import listed


def rank_by_rate(results: list[TargetResult]) -> Ranking:
    """A sweep's verdict. It names no winner while some target's rate is withheld."""
    sentence = describe_limits(results)
    holding = sorted((each for each in results if each.max_rate), key=lambda each: each.max_rate or 0, reverse=True)
    if not holding:
        return Ranking(sentence=sentence)
    leader, *others = holding
    ranking = ranked(leader.name, [_compare_rates(leader, other) for other in others], sentence)
    if ranking.tied:
        ranking.sentence += f": no clear difference between {listed(ranking.tied)}"
    if len(results) == 1 or any(result.capacity.needs_duration_s for result in results):
        ranking.winner = None
    return ranking


def _compare_rates(leader: TargetResult, other: TargetResult) -> SpeedComparison:
    """A sweep knows each limit only to lie between a rate that held and one that failed."""
    assert leader.max_rate and other.max_rate
    leader_failed = leader.capacity.bracket.next_failed
    other_failed = other.capacity.bracket.next_failed
    low = leader.max_rate / other_failed if other_failed else 0
    high = leader_failed / other.max_rate if leader_failed else None
    return SpeedComparison(other.name, leader.max_rate / other.max_rate, low, high, clear=low > MARGIN)


def describe_limits(results: list[TargetResult]) -> str:
    """For example, `a holds the objective up to 4 users; b and c up to 2 users`."""
    withheld = [result.name for result in results if result.capacity.needs_duration_s]
    known = [result for result in results if result.by_load and not result.capacity.needs_duration_s]
    names_by_limit = defaultdict(list)
    for result in sorted(known, key=lambda each: each.highest_load or 0, reverse=True):
        names_by_limit[_describe_limit(result)].append(result.name)

    clauses: list[str] = []
    for limit, names in names_by_limit.items():
        verb = "" if clauses else f" {'holds' if len(names) == 1 else 'hold'} the objective"
        clauses.append(f"{listed(names)}{verb} {limit}")
    if withheld:
        subject = "the run" if clauses else "The run"
        clauses.append(f"{subject} was too short to tell the highest rate of {listed(withheld)}")
    return "; ".join(clauses) or "No verdict: no load was measured to its end"


def _describe_limit(result: TargetResult) -> str:
    if not result.highest_load:
        return "at no load tried"
    load = wording.loads([result.highest_load], open_loop=bool(result.profile.rate))
    return f"up to {load}" if result.capacity.bracket.next_failed else f"to at least {load}"
