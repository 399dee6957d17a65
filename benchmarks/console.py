"""What an open console costs the gateway, and how long its page blocks, with 400 targets and 200 requests a second.

python -m benchmarks.console     # needs chromium on PATH
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import uvloop
from playwright.sync_api import Page

from benchmarks.fleets import TimedRequest
from benchmarks.open_loop import drive
from benchmarks.table import print_header, print_row
from gateway.telemetry.recent import KEPT
from testbed.browser import chromium
from testbed.servers import GatewayProcess, Rig, config_for

_MODELS = 100
_BACKENDS = 4
_RATE = 200
_ROUNDS = 3
_WINDOW_S = 4
_VIEWS = (None, "fleet", "requests", "requests, filtered")  # The other two views ask five to ten times less often.
_POLLS = ("/admin/backends", "/admin/requests?limit=100", "/admin/requests?limit=100&search=m99:")
_CALLS = 100
_TIME_FRAMES = """() => {
    window.longestFrameMs = 0;
    let last = performance.now();
    requestAnimationFrame(function frame() {
        window.longestFrameMs = Math.max(window.longestFrameMs, performance.now() - last);
        last = performance.now();
        requestAnimationFrame(frame);
    });
}"""


class Window(NamedTuple):
    core_share: float
    longest_frame_ms: float
    failed: int


def _traffic(seconds: float) -> list[TimedRequest]:
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "stream": True}
    return [TimedRequest(n / _RATE, body | {"model": f"m{n % _MODELS}"}) for n in range(round(seconds * _RATE))]


def _send(gateway: GatewayProcess, seconds: float) -> int:
    """Returns how many requests failed or timed out."""
    replies = uvloop.run(drive(gateway.url, _traffic(seconds)))
    return sum(not reply.ok for reply in replies)


def _measure(gateway: GatewayProcess, page: Page, view: str | None) -> Window:
    page.goto("about:blank")
    if view:
        name, _, is_filtered = view.partition(", ")
        page.goto(f"{gateway.url}/#/{name}")
        page.locator(f"#{name} table").wait_for()
        if is_filtered:  # A search that matches little has to go through every request.
            page.get_by_label("Filter requests").fill("m99:")
    page.evaluate(_TIME_FRAMES)
    cpu_before_s, began = gateway.cpu_s(), time.monotonic()
    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
        failed = pool.submit(_send, gateway, _WINDOW_S).result()
    core_share = (gateway.cpu_s() - cpu_before_s) / (time.monotonic() - began)
    return Window(core_share, page.evaluate("window.longestFrameMs"), failed)


def _print_poll_costs(gateway: GatewayProcess) -> None:
    """The traffic's own cost varies by more than a view adds, so each view's poll is also timed alone."""
    print_header("Poll", "Gateway's CPU time for one, ms")
    for path in _POLLS:
        before_s = gateway.cpu_s()
        for _ in range(_CALLS):
            gateway.get(path).raise_for_status()
        print_row(path, f"{(gateway.cpu_s() - before_s) / _CALLS * 1000:.1f}")
    print()


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with Rig() as rig:
        config = config_for(*(rig.engine(log=0, step=0.05) for _ in range(_BACKENDS)))
        config["models"] = {f"m{n}": config["models"]["m"] for n in range(_MODELS)}
        gateway = rig.gateway(config)
        _send(gateway, KEPT / _RATE)  # This fills the list of recent requests.
        _print_poll_costs(gateway)
        with chromium() as browser:
            page = browser.new_page()
            rounds = [{view: _measure(gateway, page, view) for view in _VIEWS} for _ in range(_ROUNDS)]

    print_header("Open view", "Gateway's share of a core, each round", "Mean added", "Longest frame, ms", "Failed")
    for view in _VIEWS:
        added = statistics.fmean(windows[view].core_share - windows[None].core_share for windows in rounds)
        shares = ", ".join(f"{windows[view].core_share:.1%}" for windows in rounds)
        longest_frame_ms = max(windows[view].longest_frame_ms for windows in rounds)
        failed = sum(windows[view].failed for windows in rounds)
        print_row(view or "none", shares, f"{added:.1%}", f"{longest_frame_ms:.0f}", failed)


if __name__ == "__main__":
    main()
