"""Question files, and which replies count as right."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadtests.errors import UsageError
from loadtests.quality.folder import EvalFolder, Evaluation
from loadtests.quality.generated import generated_task
from loadtests.quality.matching import is_correct, without_reasoning
from loadtests.quality.settings import request_settings
from loadtests.quality.task_file import read_task

COLOURS = ["Red", "Green", "Blue", "A mix"]


@pytest.mark.parametrize(
    ("match", "expected", "right", "wrong"),
    [
        (
            "exact",
            "Paris",
            [" paris.", "**Paris**", "The answer is: Paris", r"So \boxed{\text{Paris}}"],
            ["Not Paris", ""],
        ),
        ("exact", "C++", ["c++"], ["C"]),
        ("exact", ".5", [".5"], ["5"]),
        (
            "numeric",
            "42",
            ["6 * 7 = 42.", "42.0", "Answer: 42, as 6 times 7", "#### 42", "$42"],
            ["420", "-42", "4.2", ""],
        ),
        ("numeric", "42", [r"\boxed{42} in 3 steps", "The answer is 40 + 2 = 42", "41-42"], ["42 or 43", "x42"]),
        ("numeric", "1,234.5", ["1234.50", "about 1,234.5 m"], ["234.5"]),
        ("numeric", "-0.5", ["\N{MINUS SIGN}1/2", r"\boxed{-\frac{1}{2}}", "-.5"], ["0.5", "1/0"]),
        ("numeric", "12345678901234567890", ["12345678901234567890"], ["12345678901234567891"]),
        (
            "choice",
            "B",
            ["B", "b)", "(B) Green", "green.", "I think it is B.", "A fair guess is B"],
            ["A or B", "Because"],
        ),
        ("choice", "A", ["A is right", "Not B. The answer is (A)", "**A.** Red"], ["A mix", "A colour", "E"]),
        (
            "numeric",
            "7",
            [
                "#### Step 1: Count\n3 + 4 = 7\n#### Step 2: Conclude\nShe has 7 apples.",
                "2 and 5\n#### 7 (in 2 steps)\n",
                "The answer is 7, because 7 + 5 = 12.",
                "The answer is 7 (since 7 x 6 = 42).",
                "The answer is **7** (7 x 6 = 42)",
                "The answer is 7. Check: 7 + 5 = 12",
                "The answer is 1 x (3 + 4) = 7, as 7 - 4 = 3",
                "The answer is, as shown, x = 7 in 2 steps",
                "The answer is not 5. It is 7.",
            ],
            ["#### Step 7: Conclude\nShe has 2 apples.", "The answer is 2, because 2 + 5 = 7."],
        ),
        ("numeric", "0", ["0.0"], ["It is ." + "3" * 120, "It is 0." + "3" * 120]),
        (
            "choice",
            "B",
            [
                "#### Option A\nToo low.\n\nSo B is right.",
                "The answer is B because A is wrong.",
                "The answer is option B, since A is wrong.",
                "Answer: B - Vitamin C",
                "Answer: B (Vitamin C)",
                "The answer is green, not red",
                "The answer is green, since A is too warm.",
            ],
            [
                "#### Option B\nToo low.\n\nSo A is right.",
                "The answer is A because B is wrong.",
                "The answer is not B",
                "The answer is B or C",
                "Answer: B, C",
                "Neither A nor B is right.",
            ],
        ),
        ("regex", r"^\d{4}-\d\d$", ["2024-05"], ["in 2024-05"]),
    ],
)
def test_matching(match, expected, right, wrong):
    assert [reply for reply in right + wrong if is_correct(reply, match, [expected], COLOURS)] == right


@pytest.mark.parametrize(
    ("reply", "answer"),
    [("<think>7</think>\n8", "8"), ("7 </think> 8", "8"), ("<think>it is 7", ""), ("8", "8")],
)
def test_reasoning_is_no_part_of_the_answer(reply, answer):
    assert without_reasoning(reply) == answer


@given(
    st.text("0123456789-+.,/e$ \n{}\\ABab()*=:٣²", max_size=40) | st.text(),
    st.sampled_from(["exact", "numeric", "choice"]),
)
def test_any_reply_can_be_judged(reply, match):
    assert is_correct(reply, match, ["1"], COLOURS) in (True, False)


@given(st.integers(-(10**20), 10**20))
def test_a_whole_number_matches_itself_and_not_the_next(value):
    for reply in (f"It is {value}.", f"{value:,}"):
        assert is_correct(reply, "numeric", [str(value)])
        assert not is_correct(reply, "numeric", [str(value + 1)])


def read(tmp_path, name, content, match=None):
    (tmp_path / name).write_bytes(content.encode())
    return read_task(tmp_path / name, match).questions


def test_jsonl_and_a_spreadsheets_csv_give_the_same_questions(tmp_path):
    rows = [
        {"question": "Nothing, as a number?", "answer": 0},
        {"question": "Capital of France?", "answer": "Paris"},
        {"question": "The sky?", "answer": "blue", "choices": ["Red", "Blue"]},
        {"question": "A year?", "answer": r"\d{4}", "match": "regex"},
    ]
    sheet = (
        "\ufeffMy quiz\r\nQuestion;ANSWER;A;B;Match\r\nNothing, as a number?;0\r\n;;\r\nCapital of France?;Paris\r\n"
    )
    sheet += "The sky?;b;Red;Blue;\r\nA year?;\\d{4};;;Regex\r\n"
    questions = read(tmp_path, "q.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(tmp_path, "q.csv", sheet) == questions
    assert [(one.match, *one.expected) for one in questions] == [
        ("numeric", "0"),
        ("exact", "Paris"),
        ("choice", "B"),
        ("regex", r"\d{4}"),
    ]
    assert "The sky?\n\nA. Red\nB. Blue\n" in questions[2].messages[0]["content"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": ""}, "no answer"),
        ({"question": "", "answer": 1}, "the question is empty"),
        ({"answer": "1,5"}, "not a number written as 1234.5"),
        ({"answer": "1.234,5"}, "not a number written as 1234.5"),
        ({"answer": "(", "match": "regex"}, "not a regular expression"),
        ({"answer": "x", "match": "fuzzy"}, "one of exact, numeric"),
        ({"answer": 1, "choices": ["x", "y"]}, "neither a letter from A to B"),
        ({"answer": 2, "choices": ["1", "2", "3", "4"]}, "text or its position"),
        ({"answer": "z", "A": "v", "B": "w", "C": "x", "D": "y"}, "neither a letter from A to D"),
        ({"answer": "A", "choices": ["x", "", "y"]}, "no gap"),
        ({"answer": 0, "choices": ["1", "0"]}, "text or its position"),
        ({"question": None, "turns": ["One?", "Two?"], "answer": 1}, "a question has one turn"),
    ],
)
def test_a_question_that_cannot_be_scored_is_refused_by_line(tmp_path, row, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        read(tmp_path, "q.jsonl", '{"question": "ok", "answer": 1}\n' + json.dumps({"question": "q"} | row))


@pytest.mark.parametrize(
    ("row", "expected", "choices"),
    [
        ({"a": 3, "b": 4, "answer": 7}, "7", []),
        ({"a": 3, "b": 4, "answer": 4}, "4", []),
        ({"a": "It rains", "b": "It is wet", "answer": "yes"}, "yes", []),
        ({"a": 3, "b": 4, "answer": "B"}, "B", ["3", "4"]),
        ({"a": 3, "b": 4, "answer": 4, "match": "choice"}, "B", ["3", "4"]),
        ({"a": "Red", "b": "Blue", "answer": "blue"}, "B", ["Red", "Blue"]),
    ],
)
def test_fields_a_and_b_are_choices_only_when_the_answer_picks_one(tmp_path, row, expected, choices):
    (question,) = read(tmp_path, "q.jsonl", json.dumps({"question": "q"} | row))
    assert (question.expected, question.choices) == ([expected], choices)


@pytest.mark.parametrize(
    ("row", "opening", "expected"),
    [
        ({"question": "Q?", "answer": "9 - 3 = 6 stay.\n#### 1,006"}, "Q?", ["1,006"]),
        ({"context": "Facts.", "question": "Q?", "answers": {"text": ["x", "y"]}}, "Facts.\n\nQ?", ["x", "y"]),
        (
            {"question": "Q?", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
            "Q?\n\nA. x",
            ["B"],
        ),
        ({"question": "Q?", "options": ["x", "y"], "answer": "B", "answer_index": 1}, "Q?\n\nA. x", ["B"]),
        ({"input": [{"role": "user", "content": "Q?"}], "ideal": "x"}, "Q?", ["x"]),
        ({"turns": ["Q?"], "answer": "x"}, "Q?", ["x"]),
    ],
)
def test_the_layouts_of_public_tasks_are_read_whole(tmp_path, row, opening, expected):
    (tmp_path / "q.jsonl").write_text(json.dumps(row))
    task = read_task(tmp_path / "q.jsonl", None)
    assert task.questions[0].messages[0]["content"].startswith(opening)
    assert (task.questions[0].expected, task.notices) == (expected, [])


@pytest.mark.parametrize("row", [{"options": ["x", "y"], "match": "exact"}, {"options": [{"seed": 1}, {"seed": 2}]}])
def test_options_that_no_letter_answers_are_named_as_left_out(tmp_path, row):
    (tmp_path / "q.jsonl").write_text(json.dumps({"question": "Q?", "answer": "y"} | row))
    task = read_task(tmp_path / "q.jsonl", None)
    [question] = task.questions
    assert (question.messages[0]["content"], question.expected) == ("Q?", ["y"])
    assert "left out of the prompts: 'options'" in task.notices[0]


def test_positions_are_answers_when_the_whole_file_shows_that_they_count_from_zero(tmp_path):
    rows = [{"choices": ["x", "y"], "answer": 0}, {"choices": ["1", "2"], "answer": 1, "hint": "h"}]
    (tmp_path / "q.jsonl").write_text("\n".join(json.dumps({"question": "q"} | row) for row in rows))
    task = read_task(tmp_path / "q.jsonl", None)
    assert [question.expected for question in task.questions] == [["A"], ["B"]]
    assert "left out of the prompts: 'hint'" in task.notices[0]
    assert "counted from 0" in task.notices[1]


def test_a_folder_whose_questions_were_read_without_their_context_points_to_the_note_on_upgrading(tmp_path):
    def opened(**columns):
        (tmp_path / "q.jsonl").write_text(json.dumps({"question": "Q?", "answer": "x"} | columns))
        return EvalFolder(tmp_path / "out", Evaluation.of(read_task(tmp_path / "q.jsonl", None), {})).opened()

    with opened():
        pass
    with pytest.raises(UsageError, match="an earlier Paceline read it differently"), opened(context="Facts."):
        pass


def test_the_generated_task_is_fixed_and_its_answers_are_true():
    task = generated_task()
    asked = {one.messages[-1]["content"]: int(one.expected[0]) for one in task.questions}
    settings = request_settings(task, max_tokens=None, thinking=False, overrides=[])
    assert Evaluation.of(task, settings).digest == "f3bd689aaa76"  # With another, no older eval folder would resume.
    assert len(asked) == len(task.questions)
    for text, answer in asked.items():
        numbers = [int(digits) for digits in re.findall(r"\d+", text)]
        if "room" in text:
            assert f"{text.split()[-2]} is in room {answer}." in text
        else:
            assert answer == (numbers[0] * numbers[1] if "times" in text else sum(numbers) + ("after" in text))
