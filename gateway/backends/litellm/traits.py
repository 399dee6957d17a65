"""What one model behind LiteLLM takes, as far as LiteLLM's tables tell."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ModelTraits:
    self_hosted: bool = False  # A self-hosted engine takes template arguments, and fields that it does not know.
    provider: str = ""
    fields: frozenset[str] = frozenset()  # LiteLLM can put these fields of OpenAI's API in the provider's terms.
    max_output_tokens: int | None = None
    signs_thinking: bool = False  # It wants its thinking back with the signature, and in a tool loop insists on that.
    needs_budget: bool = False  # It is told how many tokens to think for. Newer models decide that themselves.
