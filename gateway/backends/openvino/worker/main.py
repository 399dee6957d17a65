"""A worker process: it plans the load of one checkpoint, loads it when the gateway agrees, and then serves jobs."""

from pathlib import Path

from gateway.backends.openvino.checkpoints import sources
from gateway.backends.openvino.checkpoints.checkpoint import Unloadable
from gateway.backends.openvino.messages import LoadFailed, LoadProgress, OpenCheckpoint, StartLoad
from gateway.backends.openvino.preflight.assignment import assign_device
from gateway.backends.openvino.preflight.devices import CPU, Device, list_devices
from gateway.backends.openvino.worker.channel import Channel
from gateway.backends.openvino.worker.faults import is_out_of_memory, plain_reason
from gateway.config.openvino import OpenVinoBackendConfig


def main() -> None:
    channel = Channel()
    opening = channel.receive()
    assert isinstance(opening, OpenCheckpoint)
    config = OpenVinoBackendConfig.model_validate_json(opening.config_json)

    def report_progress(text: str) -> None:
        channel.send(LoadProgress(text))

    checkpoint = None
    try:
        devices = _available_devices(config)
        checkpoint = sources.describe(opening.checkpoint)
        channel.send(assign_device(checkpoint, devices, config).plan())

        answer = channel.receive()  # If the plan does not fit in memory, the gateway ends this process instead.
        assert isinstance(answer, StartLoad)
        if checkpoint.path is None:
            checkpoint = sources.obtain(opening.checkpoint, report_progress)
        assignment = assign_device(checkpoint, devices, config)

        # These import OpenVINO. They come late, so that a preflight is quick and takes little memory.
        from gateway.backends.openvino.worker.engines.batching import BatchingEngine
        from gateway.backends.openvino.worker.engines.serial import SerialEngine
        from gateway.backends.openvino.worker.pooling.engine import PoolingEngine

        report_progress(f"loading on {assignment.device.name}")
        generator_type = BatchingEngine if config.batches else SerialEngine
        engine = PoolingEngine(assignment, config) if checkpoint.pooling_task else generator_type(assignment, config)
        engine.warm_up()
        channel.send(engine.describe(assignment.plan()))
    except Exception as error:
        channel.send(_load_failure(error, checkpoint.path if checkpoint else None))
        return
    engine.serve(channel, opening.label)


def _available_devices(config: OpenVinoBackendConfig) -> list[Device]:
    if config.device == CPU.name:
        return [CPU]
    import openvino  # A preflight for the CPU is spared this import.

    return list_devices(openvino.Core())


def _load_failure(error: Exception, checkpoint_path: Path | None) -> LoadFailed:
    """Clients may see the problem, so it names files without their folders."""
    if isinstance(error, Unloadable):
        return LoadFailed(str(error), fatal=True)
    if is_out_of_memory(error):
        problem = "not enough memory to load it: free some, use a smaller build, or lower `cache_tokens`"
        return LoadFailed(problem, fatal=False)
    if isinstance(error, OSError) and error.filename:
        problem = f"cannot use {Path(error.filename).name} ({error.strerror}): check permissions and disk space"
        return LoadFailed(problem, fatal=True)
    reason = plain_reason(error)
    if checkpoint_path:
        reason = reason.replace(f"{checkpoint_path.parent}/", "")
    problem = f"OpenVINO cannot load it ({reason}): check the checkpoint, `device` and `properties`"
    return LoadFailed(problem, fatal=True)


if __name__ == "__main__":
    main()
