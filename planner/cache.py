"""An engine's KV cache, counted in the passages of prompts, which is far quicker than counting blocks."""

from collections import Counter, OrderedDict

from gateway.stored.traces.outlines import Outline


class PassageCache:
    """Passages that no request holds are the prefix cache. The oldest is evicted first, tail before head."""

    def __init__(self, size_tokens: int) -> None:
        self.size_tokens = size_tokens
        self.held_tokens = 0
        self._held: dict[int, int] = {}  # This and `_unheld` map a passage's number to the tokens that are stored.
        self._holders: Counter[int] = Counter()
        self._unheld: OrderedDict[int, int] = OrderedDict()
        self._unheld_tokens = 0

    @property
    def usage(self) -> float:
        return min(1.0, self.held_tokens / self.size_tokens)

    def has_room(self, prompt: Outline, reply_tokens: int) -> bool:
        held = self._held
        further_tokens = sum(max(0, passage.tokens - held.get(passage.number, 0)) for passage in prompt)
        return self.held_tokens + further_tokens + reply_tokens <= self.size_tokens

    def hold(self, prompt: Outline, reply_tokens: int) -> int:
        """Returns how many of the prompt's first tokens were cached."""
        cached_tokens = 0
        is_unbroken = True
        for passage in prompt:
            held_tokens = self._held.get(passage.number, 0)
            unheld_tokens = self._unheld.get(passage.number, 0)
            if is_unbroken:
                found_tokens = min(passage.tokens, max(held_tokens, unheld_tokens))
                cached_tokens += found_tokens
                is_unbroken = found_tokens == passage.tokens
            if unheld_tokens <= passage.tokens:  # A longer copy stays in line for eviction.
                self._unheld_tokens -= self._unheld.pop(passage.number, 0)
            self._held[passage.number] = max(held_tokens, passage.tokens)
            self.held_tokens += self._held[passage.number] - held_tokens
            self._holders[passage.number] += 1
        self.held_tokens += reply_tokens
        self._evict()
        return cached_tokens

    def release(self, prompt: Outline, reply_tokens: int) -> None:
        self.held_tokens -= reply_tokens
        for passage in reversed(prompt):
            number = passage.number
            if others := self._holders.pop(number) - 1:
                self._holders[number] = others
                continue
            tokens = self._held.pop(number)
            self.held_tokens -= tokens
            if tokens > self._unheld.get(number, 0):
                self._unheld_tokens += tokens - self._unheld.pop(number, 0)
                self._unheld[number] = tokens

    def _evict(self) -> None:
        while self._unheld and (excess := self.held_tokens + self._unheld_tokens - self.size_tokens) > 0:
            number, tokens = next(iter(self._unheld.items()))
            self._unheld_tokens -= min(tokens, excess)
            if tokens > excess:
                self._unheld[number] = tokens - excess
            else:
                del self._unheld[number]
