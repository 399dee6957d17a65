"""A greedy engine whose tokens are words, and whose departures from its reference are known beforehand."""

import math
import re
import zlib
from dataclasses import dataclass

from tests.support.fakes.server import Fake, as_json

REPLY_WORDS = 20  # The turn ends after so many.


@dataclass
class Build:
    strays_every: int = 0  # It picks another word at each place that is a multiple of this.
    logprobs: str = "alternatives"
    continues: bool = True
    echoes: bool = False
    counts_characters: bool = False  # This stands for another tokenizer.
    template_tokens: int = 5
    arguments: str | None = '{"city": "Oslo", "days": 2}'  # With None, it answers in words when it has tools.
    fails_on: str | None = None


class WordEngine(Fake):
    def __init__(self, models):
        super().__init__()
        self.builds = {model: Build() for model in models}

    def calls_to(self, model):
        return [request.body for request in self.posts if request.body["model"] == model]

    def answer(self, request):
        if request.method == "GET":
            return as_json({"data": [{"id": model} for model in self.builds]})
        body = request.body
        build = self.builds[body["model"]]
        question, *begun = [message["content"] for message in body["messages"]]
        if build.fails_on == question:
            return as_json({"error": {"message": f"cannot answer {question}"}}, 400)
        if body.get("top_logprobs") and build.logprobs == "chosen":
            return as_json({"error": {"message": "top_logprobs is not supported"}}, 400)

        prompt = " ".join([question, *begun])
        prompt_tokens = build.template_tokens + len(prompt if build.counts_characters else prompt.split())
        if begun and not build.continues:
            prompt_tokens += 3  # The turn is closed, and another is opened.
            begun = []
        if body.get("tools") and build.arguments:
            call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": build.arguments}}
            choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
        else:
            choice = _write(build, question, "".join(begun).rstrip(), body)
        return as_json({"choices": [{"index": 0} | choice], "usage": {"prompt_tokens": prompt_tokens}})


def _write(build, question, beginning, body):
    """Each word follows from all the text before it, so a reply never finds its way back after a difference."""
    text = beginning
    listed = []
    while len(listed) < body["max_tokens"] and (place := len(re.findall(r"\S+", text)) + 1) <= REPLY_WORDS:
        usual = f" w{zlib.crc32((question + text).encode()) % 1000:03}"
        strays = build.strays_every and place % build.strays_every == 0
        usual_share = 0.3 if strays else 0.6 + place / 100
        chances = {usual: usual_share, " odd": 0.9 - usual_share}
        word = max(chances, key=chances.get)
        text += word
        listed.append(_listing(build, word, chances, body))
    choice = {
        "message": {"role": "assistant", "content": text if build.echoes else text.removeprefix(beginning)},
        "finish_reason": "length" if len(listed) == body["max_tokens"] else "stop",
    }
    if body.get("logprobs") and build.logprobs != "none":
        choice["logprobs"] = {"content": listed}
    return choice


def _listing(build, word, chances, body):
    def entry(token):
        return {"token": token, "logprob": 0.0 if build.logprobs == "placeholders" else math.log(chances[token])}

    return entry(word) | {"top_logprobs": [entry(token) for token in chances] if body.get("top_logprobs") else []}
