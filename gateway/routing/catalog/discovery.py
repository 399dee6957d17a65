"""Turns the models that engines list into targets."""

from collections.abc import Container, Iterator, Mapping, Sequence

from gateway.config.quality import Quality
from gateway.config.schema import Config, ModelConfig
from gateway.routing.catalog.specs import BackendSpec, TargetId, TargetSpec

Listings = Mapping[str, Sequence[str]]  # These are the names that each backend lists.

UNCONFIGURED = ModelConfig()
_UNMEASURED = Quality()


def discovered_specs(
    config: Config, backends: Mapping[str, BackendSpec], listings: Listings, taken: Container[str]
) -> Iterator[TargetSpec]:
    """A name that the config has `taken` keeps its meaning, unless it is that of a model with no variants.

    Two engines may give one name to different builds. So each backend has a variant of its own, named after it.
    """
    for backend, names in listings.items():
        for name in names:
            model = config.models.get(name, UNCONFIGURED)
            is_awaited = name in config.models and not model.variants
            if name in taken and not is_awaited:
                continue
            yield TargetSpec(
                id=TargetId(model=name, variant=backend, backend=backend),
                backend=backends[backend],
                checkpoint=name,
                served_name=name,
                defaults=model.defaults,
                inputs=None,
                context=None,
                quality=_UNMEASURED,
                mix_embeddings=model.mix_embeddings,
                is_discovered=True,
            )
