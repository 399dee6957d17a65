"""An order of targets for each conversation, on which gateway replicas agree without a word between them."""

from hashlib import blake2b
from math import log

_DIGEST_BYTES = 6


def rendezvous_score(opening_digest: int, target_name: str, weight: float) -> float:
    """The target with the lowest score comes first. Each comes first for a share of conversations, by its weight.

    A target that comes or goes changes the first place only of the conversations that it wins or won.
    """
    digest = blake2b(f"{opening_digest} {target_name}".encode(), digest_size=_DIGEST_BYTES).digest()
    uniform = (int.from_bytes(digest) + 1) / 2 ** (8 * _DIGEST_BYTES)
    return -log(uniform) / weight
