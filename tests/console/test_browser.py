"""The console in a real Chromium, on a gateway without keys and on one with them."""

import contextlib
import re
import shlex
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from testbed.browser import chromium
from testbed.loading_engine import Device
from testbed.servers import ROOT, config_for, eventually
from tests.api.scripted import ScriptedEngine
from tests.stack.support import tool

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
ODD_MODEL = "=1+1 <b>it's</b> $(exit)"
KEYS = [{"name": "ops", "key": "ops-secret", "admin": True}, {"name": "team", "key": "team-secret", "models": ["m"]}]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    tool("chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def engines(module_rig):
    with ScriptedEngine() as scripted:
        scripted.say({"reasoning_content": "Hm. "}, {"content": MARKUP})
        yield SimpleNamespace(timed=module_rig.engine(step=0.01, context=4000), scripted=scripted)


def start(rig, engines, keys):
    config = config_for(engines.timed, max_concurrency=4)
    config["backends"]["scripted"] = {"kind": "openai", "url": engines.scripted.url}
    config["backends"]["own"] = Device(rig.folder / f"device-{len(keys)}").backend("m")
    odd = {"variants": {"base": {"checkpoint": "m", "backends": ["e0"]}}}
    config["models"]["m"]["variants"]["base"]["backends"] += ["scripted", "own"]
    config["models"] = {ODD_MODEL: odd} | config["models"]
    gateway = rig.gateway(config | {"server": {"api_keys": keys}})
    gateway.key = "ops-secret" if keys else None
    gateway.admin = {"authorization": "Bearer ops-secret"}
    return gateway


@pytest.fixture(scope="module")
def keyless(module_rig, engines):
    return start(module_rig, engines, [])


@pytest.fixture(scope="module")
def keyed(module_rig, engines):
    return start(module_rig, engines, KEYS)


@pytest.fixture(params=["keyless", "keyed"])
def gateway(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a breach of the content security policy, or a call to another host."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    errors, hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    yield page
    context.close()
    assert [error for error in errors if not error.startswith("Failed to load resource")] == []
    assert len(hosts) == 1


def visit(page, gateway, view, key=None):
    page.goto(f"{gateway.url}/#/{view}")
    if key := key or gateway.key:
        sign_in(page, key)
    expect(page.locator(f"#{view.split('/')[0]}")).to_be_visible()


def sign_in(page, key):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.insert_text(key)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def target_row(page, name):
    return page.locator(f"tr[data-key='{name}']")


@pytest.mark.parametrize("keys", [[], KEYS], ids=["keyless", "keyed"])
def test_an_unused_gateway_gives_lines_that_work_and_then_shows_speeds(page, rig, engines, keys):
    gateway = start(rig, engines, keys)
    visit(page, gateway, "fleet")
    button(page, "Copy for curl").click()
    line = page.evaluate("navigator.clipboard.readText()")
    assert '"model":"=1+1 <b>it\'s</b> $(exit)"' in shlex.split(line)[-1]
    env = {"PACELINE_API_KEY": "ops-secret", "PATH": "/usr/bin:/bin"}
    assert b"w31" in subprocess.check_output(["sh", "-c", line], env=env)

    expect(page.get_by_text("No requests yet")).to_be_hidden()
    of_model = page.locator("#fleet tbody", has_text=ODD_MODEL)
    expect(of_model.locator("td").nth(4)).to_have_text(re.compile(r"\d"))
    expect(of_model.locator("td").nth(6)).to_have_text(re.compile(r"\d m?s"))


def test_drain_start_stop_and_reload(page, gateway, module_rig):
    visit(page, gateway, "fleet")
    scripted, own = target_row(page, "m:base@scripted"), target_row(page, "m:base@own")
    button(page, "Drain scripted").press("Enter")
    expect(scripted).to_contain_text("It takes no new requests.")
    assert gateway.chat(model="m@scripted", headers=gateway.admin).status_code == 503
    expect(button(page, "Resume scripted")).to_be_focused()
    page.keyboard.press("Enter")
    expect(scripted.locator(".badge")).to_have_text("up")

    button(page, "Start own").click()
    expect(own.locator(".badge")).to_have_text("up")
    button(page, "Stop own").click()
    expect(own.locator(".badge")).to_have_text("stopped")

    file = module_rig.config_file(gateway)
    config = yaml.safe_load(file.read_text())
    file.write_text(yaml.safe_dump(config | {MARKUP: 1}))
    button(page, "Reload config").click()
    expect(page.get_by_role("status")).to_contain_text(MARKUP)
    config["backends"]["e0"]["max_concurrency"] = 7
    file.write_text(yaml.safe_dump(config))
    button(page, "Reload config").click()
    expect(target_row(page, "m:base@e0")).to_contain_text("0 / 7")

    page.get_by_label("Filter targets").fill("STOPPED")
    expect(page.locator("#fleet tr[data-key]")).to_have_count(1)


def test_filter_requests_open_one_and_share_its_address(page, gateway):
    gateway.chat(model="m@scripted", headers=gateway.admin | {"x-request-id": "older"})
    gateway.chat("#20", "m@e0", gateway.admin | {"x-request-id": "a:long-one"}, max_tokens=50_000, stream=True)
    body = {"model": "m@e0", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3900, "stream": True}
    rows, panel = page.locator("#request-list tbody tr"), page.get_by_role("article")
    visit(page, gateway, "requests")
    with gateway.connect("/v1/chat/completions", body, gateway.admin):
        page.get_by_label("Outcome").select_option("open")
        expect(rows).to_have_count(1)
        rows.get_by_text("open").click()
        expect(panel).to_contain_text("It has been open for")
    expect(panel).to_contain_text("Its client left after")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()

    page.get_by_label("Outcome").select_option("")
    page.get_by_label("Filter requests").fill("LONG-one")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").press("Enter")
    summary = gateway.get("/admin/requests/a:long-one", headers=gateway.admin).json()["summary"]
    expect(panel.locator(".summary")).to_have_text(summary)
    expect(panel.locator(".breakdown .decode_s")).to_be_visible()

    page.reload()
    expect(panel.locator(".summary")).to_have_text(summary)
    page.goto(f"{gateway.url}/#/requests/unheard-of")
    expect(panel).to_contain_text("No such request")


def test_a_request_that_waits_shows_as_queued(page, keyless):
    body = {"model": "m@e0", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3900, "stream": True}
    visit(page, keyless, "requests")
    with contextlib.ExitStack() as connections:
        for _ in range(keyless.backend("e0")["limit"] + 1):
            connections.enter_context(keyless.connect("/v1/chat/completions", body))
        expect(page.locator("#request-list").get_by_text("queued")).to_have_count(1)


def test_a_request_shows_what_was_adjusted_and_why_the_others_lost(page, gateway):
    reply = gateway.chat(headers=gateway.admin, messages=history_with_broken_arguments())
    visit(page, gateway, f"requests/{reply.headers['x-request-id']}")
    expect(page.get_by_role("article")).to_contain_text("were not a JSON object")
    expect(page.get_by_role("article")).to_contain_text(re.compile("m:base@own would have cost .* had to be started"))


def history_with_broken_arguments():
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{"}}
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Done"},
    ]


def test_compare_streams_a_prompt_and_a_picture_side_by_side(page, gateway, engines):
    visit(page, gateway, "compare")
    page.get_by_label("Prompt").fill("What is this?")
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("Choose from 1 to 4")

    page.get_by_label("Picture").set_input_files(ROOT / "tests/fixtures/tiny-qwen35/small.png")
    page.get_by_label("Max tokens").fill("3000")
    page.get_by_role("checkbox", name="m:base@e0").check()
    page.get_by_label("Find a target").fill("script")
    expect(page.get_by_role("checkbox")).to_have_count(2)
    page.get_by_role("checkbox", name="m:base@scripted").check()
    button(page, "Send").click()
    timed, scripted = (page.get_by_role("article", name=f"m:base@{name}") for name in ("e0", "scripted"))
    expect(scripted.locator(".text")).to_have_text(f"Hm. {MARKUP}")
    expect(timed).to_contain_text("w0 w1 w2")
    expect(timed.locator("dd")).to_have_text([re.compile(r"\d m?s"), re.compile(r"\d"), re.compile(r"\d")])
    picture, text = engines.scripted.body["messages"][0]["content"]
    assert picture["image_url"]["url"].startswith("data:image/png;base64,") and text["text"] == "What is this?"

    button(page, "Stop").click()
    expect(timed).to_contain_text("Stopped.")
    eventually(lambda: engines.timed.open_requests() == 0)
    scripted.get_by_role("link").click()
    expect(page.locator("#request")).to_contain_text("m:base@scripted")


def test_usage_is_grouped_and_downloaded(page, gateway):
    gateway.chat(model=ODD_MODEL, headers=gateway.admin)
    rows = gateway.get("/admin/usage", headers=gateway.admin).json()["usage"]
    visit(page, gateway, "usage")
    expect(page.locator("#usage tbody tr")).to_have_count(len(rows))
    expect(page.get_by_role("cell", name=ODD_MODEL)).to_be_visible()
    expect(page.locator("#usage dd").first).to_have_text(str(sum(row["requests"] for row in rows)))
    page.get_by_label("Group by").select_option("day")
    expect(page.locator("#usage tbody tr")).to_have_count(len({row["day"] for row in rows}))

    with page.expect_download() as download:
        button(page, "Download CSV").click()
    lines = download.value.path().read_text().splitlines()
    assert len(lines) == 1 + len(rows) and any(f",'{ODD_MODEL}," in line for line in lines)


def test_a_key_without_admin_sees_only_its_own_on_a_narrow_screen(page, keyed):
    keyed.chat(model="m@e0", headers=keyed.admin | {"x-request-id": "of-ops"})
    keyed.chat(model="m@e0", headers={"authorization": "Bearer team-secret"})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(keyed.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("The gateway does not know that key.")
    sign_in(page, "team-secret")
    expect(page.locator("#caller")).to_have_text("team")

    for view, selector, count in [
        ("fleet", "tr[data-key]", 3),
        ("requests/of-ops", "tbody tr", 1),
        ("compare", "[type=checkbox]", 3),
        ("usage", "tbody tr", 1),
    ]:
        page.goto(f"{keyed.url}/#/{view}")
        expect(page.locator(f"section:visible {selector}")).to_have_count(count)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("#request")).to_contain_text("No such request")
    expect(page.locator("[data-action], #reload:not([hidden])")).to_have_count(0)
    button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_discovered_models_come_and_go_in_each_view(page, rig):
    engine = rig.engine(model="first")
    gateway = rig.gateway({"backends": {"box": {"url": engine.url, "health": {"interval_s": 0.2}}}})
    page.goto(gateway.url)
    expect(target_row(page, "first:box@box")).to_contain_text("vllm")
    request_id = gateway.chat(model="first").raise_for_status().headers["x-request-id"]

    later = "org/Later-7B:Q4_K_M"
    engine.set(model=later)
    expect(page.locator("#fleet tbody th")).to_have_text([later])
    page.get_by_role("link", name="Compare").click()
    page.get_by_label("Prompt").fill("Hello")
    page.get_by_role("checkbox", name=later).check()
    button(page, "Send").click()
    expect(page.locator("#replies .text")).to_contain_text("w0 w1 w2")

    page.goto(f"{gateway.url}/#/requests/{request_id}")
    expect(page.locator("#request")).to_contain_text("first:box@box")
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("#usage tbody td:nth-child(3)", has_text="first")).to_be_visible()


def test_the_page_says_when_the_gateway_is_away_and_recovers(page, rig, engines):
    gateway = rig.gateway(config_for(engines.timed))
    assert "default-src 'none'" in page.goto(gateway.url).headers["content-security-policy"]
    expect(target_row(page, "m:base@e0")).to_be_visible()
    eventually(lambda: f"The console is at {gateway.url}/" in gateway.log.read_text())
    gateway.stop()
    expect(page.get_by_role("alert")).to_contain_text("The gateway does not answer.")
    rig.gateway(config_for(engines.timed, engines.timed), port=gateway.port)
    expect(target_row(page, "m:base@e1")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()
