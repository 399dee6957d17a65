"""Keys that someone else's text quotes."""

from gateway.backends.failures import read_failure
from gateway.config.remote import LiteLlmBackendConfig
from gateway.wire.secrets import mask


def test_a_key_is_masked_without_its_scheme_and_even_if_another_is_a_part_of_it():
    assert mask("sk-123456 or sk-1234, a key", ["Bearer sk-1234", "sk-123456", "a", ""]) == "*** or ***, a key"


def test_no_field_of_an_engine_s_error_keeps_a_key():
    raw = b'{"error": {"message": "bad sk-1234", "param": "sk-1234", "code": "sk-1234", "type": "sk-1234"}}'
    assert "sk-1234" not in str(read_failure(400, raw, None, ["sk-1234"]).to_openai())


def test_a_provider_s_credentials_in_params_are_secrets():
    params = {"aws_secret_access_key": "one", "azure_ad_token": "two", "api_version": "2025", "max_tokens": 1000}
    assert LiteLlmBackendConfig(kind="litellm", params=params).secrets == ["one", "two"]
