import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadtests.analysis.capacity import Bracket
from loadtests.run.schedule import parts, steps
from loadtests.workload.profile import Profile


def swept_rates(limit, **settings):
    def find_bracket(_name, rates):
        passed = [rate for rate in rates if rate <= limit]
        return Bracket(max(passed, default=None), min(set(rates) - set(passed), default=None))

    return [step.load for step in steps(Profile(sweep=True, **settings), ["a"], [0], find_bracket)]


def test_targets_take_turns_going_first_and_each_plays_its_loads_in_a_row():
    order = [f"{step.target}{step.load}" for step in steps(Profile(users=[4, 1]), ["a", "b", "c"], [0, 1], None)]
    assert " ".join(order) == "a1 a4 b1 b4 c1 c4 b1 b4 c1 c4 a1 a4"


def test_settings_take_turns_except_in_a_sweep():
    def order(profile):
        return [(part.settings["N"], part.repeats) for part in parts(profile, [{"N": "a"}, {"N": "b"}])]

    assert order(Profile(repeats=2)) == [("a", [0]), ("b", [0]), ("b", [1]), ("a", [1])]
    assert order(Profile(repeats=2, sweep=True, rate=1)) == [("a", [0, 1]), ("b", [0, 1])]


@given(st.floats(0.1, 200))
def test_a_sweep_brackets_the_limit_from_either_side(limit):
    rates = swept_rates(limit, rate=2, duration_s=30)
    assert min(rate for rate in rates if rate > limit) / max(rate for rate in rates if rate <= limit) <= 1.1


@pytest.mark.parametrize("limit", [0, float("inf")])
def test_a_sweep_ends_when_there_is_no_limit_to_find(limit):
    assert len(swept_rates(limit, rate=1)) <= 14
