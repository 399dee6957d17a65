"""A vLLM platform plug-in, for tests only. It relies on vLLM's internals: check it again when raising the version."""


def register():
    return "vllm_torch_cpu.platform.TorchCpuPlatform"
