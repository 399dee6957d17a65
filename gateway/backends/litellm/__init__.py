"""Hosted providers, through the LiteLLM library. The served name is LiteLLM's, as in `anthropic/MODEL`."""
