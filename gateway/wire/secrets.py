"""Takes keys out of text that someone else wrote, before it is shown or stored."""

from collections.abc import Iterable

_MIN_SECRET_CHARS = 4  # Masking a shorter secret would garble ordinary words.


def mask(text: str, secrets: Iterable[str]) -> str:
    """A secret may be a header's whole value. Its last word is then the key, without a scheme such as `Bearer`."""
    keys = [words[-1] for secret in secrets if (words := secret.split())]
    for key in sorted(keys, key=len, reverse=True):  # One key may be a part of another.
        if len(key) >= _MIN_SECRET_CHARS:
            text = text.replace(key, "***")
    return text
