"""Asks one build for greedy replies, in the ways that its engine allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loadtests.quality.calls import Complete
from loadtests.quality.fidelity.replies import Reply, Token, read_reply, text_of
from loadtests.quality.fidelity.traits import Traits, continuation_fields, logprob_fields
from loadtests.workload.prompts import Prompt

TOOL_CALL_TOKENS = 256  # A call must be whole to be judged, so it gets at least this many.


def can_continue_after(tokens: Sequence[Token]) -> bool:
    """Templates and engines trim a message, so a beginning that ends in white space would not arrive as it is."""
    return not tokens or not tokens[-1].text[-1:].isspace()


@dataclass(frozen=True)
class GreedyClient:
    """Each method raises BadReply if a call fails."""

    complete: Complete
    settings: dict[str, Any]  # They name the model.
    traits: Traits

    async def continue_reply(self, prompt: Prompt, beginning: Sequence[Token], max_tokens: int) -> Reply:
        fields = {"messages": prompt.messages, "max_tokens": max_tokens, **logprob_fields(self.traits.logprobs)}
        given = text_of(beginning)
        if given:
            fields |= continuation_fields(prompt.messages, given)
        reply = read_reply(await self.complete(self.settings | fields), echoed=given if self.traits.echoes else "")
        if self.traits.logprobs == "placeholders":
            reply.tokens = [Token(token.text) for token in reply.tokens]
        return reply

    async def call_tools(self, prompt: Prompt) -> Reply:
        """The model is not forced to call: a grammar would hide the damage that is looked for."""
        max_tokens = max(self.settings["max_tokens"], TOOL_CALL_TOKENS)
        fields = {"messages": prompt.messages, "tools": prompt.tools, "max_tokens": max_tokens}
        return read_reply(await self.complete(self.settings | fields))

    async def write_tokens(self, prompt: Prompt) -> Reply:
        """A whole reply with its tokens. That takes one call if log-probabilities list them."""
        reply = await self.continue_reply(prompt, [], self.settings["max_tokens"])
        if reply.tokens or not reply.text:
            return reply
        return await self._write_token_by_token(prompt, reply.prompt_tokens)

    async def _write_token_by_token(self, prompt: Prompt, prompt_tokens: int | None) -> Reply:
        """Each call allows one token more than is known, so what it adds to the text is that token."""
        tokens: list[Token] = []
        given = 0  # So many of the tokens begin the reply. The engine writes the others again.
        allowed = 0
        ended = False
        for _ in range(self.settings["max_tokens"]):
            allowed += 1
            step = await self.continue_reply(prompt, tokens[:given], allowed)
            known = text_of(tokens[given:])
            if not step.text.startswith(known):  # Noise has led the engine another way.
                break
            if added := step.text.removeprefix(known):
                tokens.append(Token(added))
            if ended := step.ended:
                break
            if added and self.traits.continues and can_continue_after(tokens):
                given = len(tokens)
                allowed = 0
        return Reply(text=text_of(tokens), ended=ended, tokens=tokens, prompt_tokens=prompt_tokens)
