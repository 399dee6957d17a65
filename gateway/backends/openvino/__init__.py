"""The embedded OpenVINO engine. Its batching step holds the GIL, so each checkpoint runs in a worker process.

Each line below imports only from the lines under it, and only `worker` imports OpenVINO.

    backend                           the Backend that the gateway sees
    process | media | worker | export
    preflight
    messages | checkpoints            `messages` is what passes between the gateway and its child processes
    request
"""

import os

# OpenVINO's telemetry fires on `import openvino`, so these are set before any module of this package runs.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
