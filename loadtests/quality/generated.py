"""The task that `paceline eval` uses when it is given none."""

import random
from collections.abc import Callable
from typing import NamedTuple

from loadtests.quality.task import Question, Task
from loadtests.workload.messages import Message

_EXAMPLES_OF_EACH_KIND = 2
_QUESTIONS_OF_EACH_KIND = 25
_NAMES = ["Ana", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo"]


class _Exercise(NamedTuple):
    text: str
    answer: int


def generated_task() -> Task:
    """Four kinds of short question in equal parts, easy enough that a model of 135M parameters gets some right.

    Each follows two examples of its kind. Without them a model starts to explain, and the score measures its brevity.
    """
    rng = random.Random(0)
    questions = []
    for draw in (_addition, _product, _successor, _look_up):
        exercises = _distinct_exercises(draw, rng)
        examples = _as_dialogue(exercises[:_EXAMPLES_OF_EACH_KIND])
        for exercise in exercises[_EXAMPLES_OF_EACH_KIND:]:
            messages = [*examples, {"role": "user", "content": exercise.text}]
            questions.append(Question(messages, "numeric", [str(exercise.answer)]))
    return Task("paceline-basics", questions, max_tokens=24, private=False)


def _distinct_exercises(draw: Callable[[random.Random], _Exercise], rng: random.Random) -> list[_Exercise]:
    exercises: list[_Exercise] = []
    while len(exercises) < _EXAMPLES_OF_EACH_KIND + _QUESTIONS_OF_EACH_KIND:
        exercise = draw(rng)
        if exercise not in exercises:
            exercises.append(exercise)
    return exercises


def _as_dialogue(exercises: list[_Exercise]) -> list[Message]:
    messages = []
    for exercise in exercises:
        messages.append({"role": "user", "content": exercise.text})
        messages.append({"role": "assistant", "content": str(exercise.answer)})
    return messages


def _addition(rng: random.Random) -> _Exercise:
    first = rng.randint(2, 49)
    second = rng.randint(2, 49)
    return _Exercise(f"What is {first} + {second}?", first + second)


def _product(rng: random.Random) -> _Exercise:
    first = rng.randint(2, 12)
    second = rng.randint(2, 12)
    return _Exercise(f"What is {first} times {second}?", first * second)


def _successor(rng: random.Random) -> _Exercise:
    before = rng.randint(10, 998)
    return _Exercise(f"Which number comes right after {before}?", before + 1)


def _look_up(rng: random.Random) -> _Exercise:
    names = rng.sample(_NAMES, 3)
    rooms = dict(zip(names, rng.sample(range(10, 100), 3), strict=True))
    asked = rng.choice(names)
    facts = " ".join(f"{name} is in room {room}." for name, room in rooms.items())
    return _Exercise(f"{facts} Which room is {asked} in?", rooms[asked])
