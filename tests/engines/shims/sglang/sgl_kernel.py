"""Stands in for SGLang's compiled kernels: imported widely, barely used on its PyTorch-native path."""

import torch


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Repeatable noise for requests with a `seed` (not the same values as on a GPU)."""
    rngs = (torch.Generator().manual_seed(hash(key)) for key in zip(seeds.tolist(), positions.tolist(), strict=True))
    return torch.stack([torch.randint(2**32, columns.shape, generator=rng) for rng in rngs])


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is not available in this CPU set-up")

    return missing
