"""Text of a chosen length in tokens."""

import functools
import random
from dataclasses import dataclass

# Common words are one token each in current tokenizers, so a prompt's length needs no tokenizer to set.
_WORDS = """
time year people way day man thing woman life child world school state family student group country problem hand part
place case week company system program question work night point home water room mother area money story fact month
book eye job word business issue side kind head house service friend father power hour game line end member law car
city name team minute idea body back face level office door health person art war history party result change morning
reason girl moment air teacher force food music field road river tree light paper table garden market window summer
winter island forest letter animal color sound train boat bridge stone fire rain wind snow sun moon star sea land
good new first last long great little old right big high small large next early young few public able dark cold warm
"""
WORDS = _WORDS.split()
# This keeps the replies long on engines that ignore `ignore_eos`.
INSTRUCTION = ["Write", "a", "very", "long", "story", "with", "these", "words"]
SALT_WORDS = 5
PHRASE_WORDS = 32
PHRASES = 2048


@dataclass(frozen=True)
class WordSource:
    """The two random streams from which one text is drawn."""

    seeded: random.Random  # This one is the same for every target.
    salted: random.Random  # This one is new in every stage.

    def salt_words(self) -> list[str]:
        return self.salted.choices(WORDS, k=SALT_WORDS)

    def words(self, count: int) -> list[str]:
        words = self.salt_words() + self.seeded.choices(WORDS, k=count)
        return words[:count]

    def question(self, tokens: int) -> str:
        """It ends with the instruction, if there is room for that after the salt."""
        if tokens < SALT_WORDS + len(INSTRUCTION):
            return " ".join(self.words(tokens))
        return " ".join(self.words(tokens - len(INSTRUCTION)) + INSTRUCTION)

    def passage(self, tokens: int, *, asks: bool) -> str:
        """A shorter passage from the same source is the opening of a longer one. One that `asks` ends like a question.

        It is drawn a phrase at a time. A trace's clump of long prompts would stall the generator if it went by words.
        """
        ending = INSTRUCTION if asks and tokens >= SALT_WORDS + len(INSTRUCTION) else []
        opening = self.salt_words()[:tokens]
        whole, rest = divmod(tokens - len(opening) - len(ending), PHRASE_WORDS)
        *phrases, last = self.seeded.choices(_phrases(), k=whole + 1)
        return " ".join([*opening, *phrases, *last.split()[:rest], *ending])


@functools.cache
def _phrases() -> list[str]:
    rng = random.Random("phrases")
    return [" ".join(rng.choices(WORDS, k=PHRASE_WORDS)) for _ in range(PHRASES)]
