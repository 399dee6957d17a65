"""A floor under a text's length in tokens, which holds for every tokeniser."""

# Text is counted in slices, because a list of all of a long prompt's words would take twenty times its size.
_SLICE_CHARS = 2**16
_COUNTED_CHARS = 2**24  # This many characters are enough to overrun any context.
_MAX_LETTERS_PER_TOKEN = 16  # This bound is far above the average of any tokeniser.
_MIN_CHARS_PER_WORD = 2  # A word takes at least a letter and a space.


class TokenFloor:
    """Tokenisers split at spaces, so each word takes at least one token.

    Counting a long prompt's words costs as much as all the rest of its request, so they are counted only as needed.
    """

    def __init__(self, text: str) -> None:
        self._text = text[:_COUNTED_CHARS]
        self._counted_chars = 0
        self._words = 1
        self._letters = 0

    def total(self) -> int:
        while self._counted_chars < len(self._text):
            self._count_slice()
        return self._so_far()

    def exceeds(self, tokens: int) -> bool:
        """Whether `total` is above that. It stops counting once the rest of the text cannot change the answer."""
        while self._highest_possible() > tokens:
            if self._so_far() > tokens:
                return True
            self._count_slice()
        return False

    def _so_far(self) -> int:
        return max(self._words, self._letters // _MAX_LETTERS_PER_TOKEN)

    def _highest_possible(self) -> int:
        uncounted_chars = len(self._text) - self._counted_chars
        most_words = self._words + uncounted_chars // _MIN_CHARS_PER_WORD
        most_letters = self._letters + uncounted_chars
        return max(most_words, most_letters // _MAX_LETTERS_PER_TOKEN)

    def _count_slice(self) -> None:
        text = self._text[self._counted_chars : self._counted_chars + _SLICE_CHARS]
        words = text.split()
        self._counted_chars += len(text)
        self._words += max(0, len(words) - 1)  # A word may straddle two slices.
        self._letters += len("".join(words))
