"""A checkpoint's tokens, and the conversions between them and text."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

INCOMPLETE_CHARACTER = "\N{REPLACEMENT CHARACTER}"  # The first bytes of an unfinished character decode to this.

_CACHED_DECODINGS = 2**16
_ASSUMED_LONGEST_TOKEN_BYTES = 256  # This length is assumed when a tokenizer does not list its vocabulary.


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        """`tokenizer` is an `openvino_genai.Tokenizer`."""
        self._tokenizer = tokenizer
        self._bytes_by_id: dict[int, bytes] = {token: piece for piece, token in tokenizer.get_vocab().items()}
        self.bos_text: str = tokenizer.get_bos_token()
        self.eos_text: str = tokenizer.get_eos_token()
        eos_id: int = tokenizer.get_eos_token_id()
        self.eos_id = None if eos_id == -1 else eos_id
        self.longest_token_bytes = max(map(len, self._bytes_by_id.values()), default=_ASSUMED_LONGEST_TOKEN_BYTES)
        self._lead_in = self.encode("a", add_special_tokens=False)
        self._lead_in_chars = len(self.decode(self._lead_in))
        self.decode_continuation = lru_cache(maxsize=_CACHED_DECODINGS)(self._decode_continuation)

    def has_all(self, ids: Iterable[int]) -> bool:
        return all(token in self._bytes_by_id for token in ids)

    def bytes_of(self, token: int) -> bytes:
        """Empty for an id that is not in the vocabulary."""
        return self._bytes_by_id.get(token, b"")

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        encoded = self._tokenizer.encode(text, add_special_tokens=add_special_tokens)
        ids: list[int] = encoded.input_ids.data[0].tolist()
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def _decode_continuation(self, ids: tuple[int, ...], skip_special_tokens: bool) -> str:
        """The text of tokens that follow other text. Without a lead-in, some tokenizers would drop a leading space."""
        text: str = self._tokenizer.decode([*self._lead_in, *ids], skip_special_tokens=skip_special_tokens)
        text = text[self._lead_in_chars :]
        # A GGUF file's tokenizer drops the bytes of an unfinished character, where others write a replacement for them.
        spelled = b"".join(map(self.bytes_of, ids)).decode(errors="replace")
        return spelled if INCOMPLETE_CHARACTER in spelled and INCOMPLETE_CHARACTER not in text else text
