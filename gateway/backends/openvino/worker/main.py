"""A worker process: it plans the load of one checkpoint, loads it when the gateway agrees, and then serves jobs."""

from dataclasses import dataclass
from pathlib import Path

from gateway.backends.openvino.checkpoints import sources
from gateway.backends.openvino.checkpoints.checkpoint import Checkpoint, Unloadable
from gateway.backends.openvino.messages import Loaded, LoadFailed, LoadPlan, LoadProgress, OpenCheckpoint, StartLoad
from gateway.backends.openvino.preflight.cache_size import CacheSize, size_cache
from gateway.backends.openvino.preflight.devices import CPU, Device, choose_device, hazard, list_devices
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import is_out_of_memory, plain_reason
from gateway.config.openvino import OpenVinoBackendConfig


@dataclass(frozen=True)
class DeviceAssignment:
    checkpoint: Checkpoint
    device: Device
    cache: CacheSize
    warnings: list[str]

    def plan(self) -> LoadPlan:
        return LoadPlan(
            device=self.device.name,
            context=self.cache.context,
            inputs=self.checkpoint.inputs,
            weights_bytes=self.checkpoint.weights_bytes,
            cache_bytes=self.cache.total_bytes,
            device_bytes=self.device.memory_bytes,
            discrete=self.device.discrete,
            warnings=self.warnings,
        )


def place(checkpoint: Checkpoint, devices: list[Device], config: OpenVinoBackendConfig) -> DeviceAssignment:
    device = choose_device(config.device, devices, checkpoint.is_moe)
    warnings = list(checkpoint.warnings)
    if danger := hazard(device, checkpoint.is_moe):
        if not config.force_load:
            raise Unloadable(f"{danger}: use device CPU or a smaller, dense build, or set `force_load: true`")
        warnings.append(danger)
    return DeviceAssignment(checkpoint, device, size_cache(checkpoint, device, config), warnings)


def _devices(config: OpenVinoBackendConfig) -> list[Device]:
    if config.device == "CPU":
        return [CPU]
    import openvino

    return list_devices(openvino.Core())


def main() -> None:
    channel = Channel()
    order = channel.receive()
    assert isinstance(order, OpenCheckpoint)
    config = OpenVinoBackendConfig.model_validate_json(order.config)
    checkpoint = None

    def progress(text: str) -> None:
        channel.send(LoadProgress(text))

    try:
        devices = _devices(config)
        checkpoint = sources.describe(order.checkpoint)
        channel.send(place(checkpoint, devices, config).plan())
        assert isinstance(channel.receive(), StartLoad)
        if checkpoint.path is None:
            checkpoint = sources.obtain(order.checkpoint, progress)
        placement = place(checkpoint, devices, config)

        # Imported late, so that a preflight is quick and takes little memory.
        from gateway.backends.openvino.worker.engines import BatchingEngine, SerialEngine
        from gateway.backends.openvino.worker.jobs import OpenJobs

        progress(f"loading on {placement.device.name}")
        engine = (BatchingEngine if config.batches else SerialEngine)(
            checkpoint, placement.device, placement.cache, config
        )
        engine.warm_up()
    except Exception as error:
        channel.send(_failure(error, checkpoint.path if checkpoint else None))
        return
    model = engine.model
    channel.send(Loaded(placement.plan(), str(checkpoint.path), model.template.tool_form, *model.pixel_budgets()))
    engine.serve(OpenJobs(channel, model, order.label))


def _failure(error: Exception, path: Path | None) -> LoadFailed:
    if isinstance(error, Unloadable):
        return LoadFailed(str(error), fatal=True)
    if is_out_of_memory(error):
        return LoadFailed(
            "not enough memory to load it: free some, use a smaller build, or lower `cache_tokens`", False
        )
    if isinstance(error, OSError) and error.filename:
        problem = f"cannot use {Path(error.filename).name} ({error.strerror}): check permissions and disk space"
        return LoadFailed(problem, fatal=True)
    reason = plain_reason(error).replace(f"{path.parent}/", "") if path else plain_reason(error)
    return LoadFailed(f"OpenVINO cannot load it ({reason}): check the checkpoint, `device` and `properties`", True)


if __name__ == "__main__":
    main()
