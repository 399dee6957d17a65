"""Has a gateway start the engine behind a name before it is measured, so that no request waits for the load."""

from gateway.stored.status import Phase
from loadtests.client.gateway import GatewayClient
from loadtests.errors import Failure


def load_engines(gateway_url: str, name: str) -> float | None:
    """Returns how long the loads took, or None if there was none. Raises TargetSkipped if an engine does not start.

    A name may stand for several backends of one group. One of them that runs is then kept, or else the first starts.
    """
    gateway = GatewayClient(gateway_url)
    try:
        card = gateway.card(name)
        backends = [served.backend for served in gateway.targets() if card and served.target.name in card.targets]
    except Failure:
        return None  # The gateway may be restarting. The run goes on, and its requests show whether it is back.
    lifecycles = {backend.name: backend.lifecycle for backend in backends if backend.lifecycle}
    taken = {lifecycle.group for lifecycle in lifecycles.values() if lifecycle.phase is Phase.RUNNING}
    load_times_s = []
    for backend, lifecycle in lifecycles.items():
        if lifecycle.phase is not Phase.RUNNING and not (lifecycle.group and lifecycle.group in taken):
            load_times_s.append(gateway.start(backend))
            taken.add(lifecycle.group)
    return sum(load_times_s) if load_times_s else None
