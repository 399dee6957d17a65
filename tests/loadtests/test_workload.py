import base64
import io
import itertools
import statistics

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from loadtests.workload.arrivals import arrival_times
from loadtests.workload.conversations import BenchWorkload
from loadtests.workload.profile import Profile
from loadtests.workload.prompts import Prompt
from loadtests.workload.script import Script
from loadtests.workload.words import SALT_WORDS


def opening(number=0, draw="0", salt="s", prompts=(), **settings):
    workload = BenchWorkload(Profile(**settings), list(prompts))
    return Script(workload, draw, salt).conversation(number)[0]


def words(turn, index=-1):
    return turn.messages[index]["content"].split()


@pytest.mark.parametrize(
    ("arrivals", "low", "high"), [("constant", 0, 0.001), ("poisson", 0.9, 1.1), ("bursty", 2.5, 4)]
)
def test_arrivals_offer_the_stated_rate_with_the_stated_spread(arrivals, low, high):
    times = arrival_times(Profile(arrivals=arrivals), 50, 60, "0")
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert len(times) == 3000
    assert times[0] >= 0 and min(gaps) >= 0 and times[-1] <= 60
    assert low <= statistics.stdev(gaps) / statistics.mean(gaps) <= high


def test_arrivals_depend_on_the_seed_and_the_repeat_alone():
    def times(seed, draw):
        return arrival_times(Profile(seed=seed), 5, 2, draw)

    assert times(1, "0") == times(1, "0")
    assert times(2, "0") != times(1, "0") != times(1, "1")


def test_the_rate_counts_every_turn():
    assert len(arrival_times(Profile(turns=(3, 5)), 8, 10, "0")) == 20


@given(st.integers(1, 300), st.integers(0, 50))
def test_a_prompt_has_exactly_the_words_asked_for(tokens, number):
    assert len(words(opening(number, input_tokens=tokens))) == tokens


def test_salt_changes_the_first_words_and_nothing_else():
    one, other = (opening(salt=salt, input_tokens=(50, 500), output_tokens=(1, 500)) for salt in "ab")
    assert words(one)[:SALT_WORDS] != words(other)[:SALT_WORDS]
    assert (words(one)[SALT_WORDS:], one.output_tokens) == (words(other)[SALT_WORDS:], other.output_tokens)


def test_a_prefix_is_shared_within_a_stage_only():
    def prefixes(salt):
        return {" ".join(words(opening(number, salt=salt, prefix_tokens=40, prefixes=2), 0)) for number in range(20)}

    assert len(prefixes("a")) == 2
    assert not prefixes("a") & prefixes("b")


def test_own_prompts_are_each_used_once_and_can_go_unsalted():
    prompts = [Prompt([{"role": "user", "content": f"prompt{number}"}]) for number in range(5)]
    assert sorted(words(opening(number, prompts=prompts))[-1] for number in range(5)) == [
        f"prompt{n}" for n in range(5)
    ]
    unsalted = Script(BenchWorkload(Profile(salt=False), prompts), "0", "s").conversation(0)
    assert Prompt(unsalted[0].messages) in prompts


def test_pictures_and_clips_decode_and_are_new_each_time():
    def media(kind, salt):
        url = opening(media=kind, media_pixels=64, salt=salt).messages[0]["content"][0][f"{kind}_url"]["url"]
        return base64.b64decode(url.partition(",")[2])

    assert Image.open(io.BytesIO(media("image", "a"))).size == (64, 64)
    with av.open(io.BytesIO(media("video", "a"))) as clip:
        assert [frame.width for frame in clip.decode(video=0)] == [64] * 8
    assert media("image", "a") != media("image", "b")
