"""Builds the backend that a config section describes."""

from collections.abc import Mapping

from gateway.backends.base import Backend
from gateway.backends.command import CommandBackend
from gateway.backends.http.dialects.docker_model_runner import DockerModelRunner
from gateway.backends.http.dialects.fastflowlm import FastFlowLm
from gateway.backends.http.dialects.llamacpp import LlamaCpp
from gateway.backends.http.dialects.lmstudio import LmStudio
from gateway.backends.http.dialects.ollama.dialect import Ollama
from gateway.backends.http.dialects.openai import Dialect
from gateway.backends.http.dialects.sglang import Sglang
from gateway.backends.http.dialects.vllm import Vllm
from gateway.backends.http.relay import Relay
from gateway.backends.litellm.backend import LiteLlm
from gateway.config.remote import HttpBackendConfig, HttpKind
from gateway.config.schema import Config

# An engine is recognised in this order. Ollama comes first, because its models may name any owner.
DIALECTS: dict[HttpKind, type[Dialect]] = {
    dialect.kind: dialect
    for dialect in (Ollama, Vllm, Sglang, LlamaCpp, DockerModelRunner, FastFlowLm, LmStudio, Dialect)
}


def create_backend(config: Config, name: str) -> Backend:
    settings = config.backends[name]
    checkpoints = config.checkpoints_on(name)
    if settings.kind == "openvino":
        # This engine is heavy to import, so a gateway that does not use it never does.
        from gateway.backends.openvino.backend import OpenVinoBackend

        return OpenVinoBackend(name, settings, checkpoints)
    if settings.kind == "litellm":
        return LiteLlm(settings, checkpoints)
    if settings.command:
        return CommandBackend(config, name, _connect)
    return _connect(settings, checkpoints)


def _connect(settings: HttpBackendConfig, checkpoints: Mapping[str, str]) -> Backend:
    return Relay(settings, DIALECTS.values(), checkpoints)
