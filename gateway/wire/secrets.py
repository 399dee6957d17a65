"""Tells which settings hold keys, and takes keys out of others' text before it is shown or stored."""

from collections.abc import Iterable

_MIN_SECRET_CHARS = 4  # Masking a shorter secret would garble ordinary words.
_SECRET_ENDINGS = ("_key", "_key_id", "_token", "_credentials", "secret", "password")
_TEMPLATE_TOKENS = ("bos_token", "eos_token")


def is_secret_param(name: str) -> bool:
    """Each of LiteLLM's providers has its own names for credentials, such as `aws_secret_access_key`."""
    return name.endswith(_SECRET_ENDINGS) and name not in _TEMPLATE_TOKENS


def mask(text: str, secrets: Iterable[str]) -> str:
    """A secret may be a header's whole value. Its last word is then the key, without a scheme such as `Bearer`."""
    keys = [words[-1] for secret in secrets if (words := secret.split())]
    for key in sorted(keys, key=len, reverse=True):  # One key may be a part of another.
        if len(key) >= _MIN_SECRET_CHARS:
            text = text.replace(key, "***")
    return text
