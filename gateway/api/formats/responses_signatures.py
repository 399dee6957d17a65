"""Carries a hosted provider's signature on its reasoning in an item's `encrypted_content`, which clients send back."""

from gateway.api.formats.blocks import Block
from gateway.wire.reasoning import SignedBlock

_SIGNED = "paceline.1.signed."
_HIDDEN = "paceline.1.hidden."


def encrypted_content(block: Block) -> dict[str, str]:
    """The field, if the block has a signature."""
    signature = block.signature
    if signature is None:
        return {}
    return {"encrypted_content": _HIDDEN + signature.data if signature.data else f"{_SIGNED}{signature.signature}"}


def signed_block(content: str, reasoning: str) -> SignedBlock | None:
    """It is None for OpenAI's own encrypted content, which nobody else can read."""
    if content.startswith(_SIGNED):
        return {"type": "thinking", "thinking": reasoning, "signature": content.removeprefix(_SIGNED)}
    if content.startswith(_HIDDEN):
        return {"type": "redacted_thinking", "data": content.removeprefix(_HIDDEN)}
    return None
