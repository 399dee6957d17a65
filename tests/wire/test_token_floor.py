from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.wire import token_floor
from gateway.wire.token_floor import TokenFloor

texts = st.lists(st.sampled_from(["a", " ", "\n", "é", "x" * 40])).map("".join)


@pytest.mark.parametrize(("text", "tokens"), [("", 1), ("one two\n\n  three", 3), ("x" * 160, 10)])
def test_each_word_and_each_run_of_16_letters_takes_a_token(text, tokens):
    assert TokenFloor(text).total() == tokens


@given(texts, st.lists(st.integers(0, 30)), st.integers(1, 9))
def test_stopping_early_changes_no_answer(text, limits, slice_chars):
    with patch.object(token_floor, "_SLICE_CHARS", slice_chars):
        total = TokenFloor(text).total()
        floor = TokenFloor(text)
        assert [floor.exceeds(limit) for limit in limits] == [total > limit for limit in limits]
        assert floor.total() == total


def test_a_prompt_that_fits_is_not_counted_to_its_end():
    floor = TokenFloor("lorem ipsum " * 25_000)
    assert not floor.exceeds(131_072)
    assert floor._counted_chars < 100_000
