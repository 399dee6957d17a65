"""What all HTTP kinds share."""

import asyncio
import itertools
import socket
import ssl
import threading

import pytest
import trustme

from gateway.backends.http import connection, transport
from gateway.backends.registry import DIALECTS
from gateway.errors import BackendError, ConfigError, Overloaded, Unfit, Unreachable
from testbed.servers import eventually, free_port
from tests.support.fakes.server import Fake, Reply, as_events, as_json, chat_reply, chunk

CHAT = "/v1/chat/completions"
RELAYED = [kind for kind in DIALECTS if kind != "ollama"]  # Ollama is spoken to in its own API.
every_kind = pytest.mark.parametrize("kind", RELAYED)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.mark.parametrize(
    ("kind", "suffix", "base", "health"),
    [
        *(("vllm", suffix, "/v1", "/health") for suffix in ("", "/", "/v1", "/v1/", CHAT)),
        ("vllm", "/team/v1", "/team/v1", "/team/health"),
        ("vllm", "/team", "/team/v1", "/team/health"),
        ("openai", "/v3", "/v3", "/v3/models"),
        ("openai", "/v1beta/openai/", "/v1beta/openai", "/v1beta/openai/models"),
        ("openai", "/engines/v1", "/engines/v1", "/engines/v1/models"),
        *(("docker-model-runner", end, "/engines/v1", "/version") for end in ("", "/", "/engines", "/engines/v1/")),
        ("docker-model-runner", "/v1/", "/v1", "/version"),
        ("docker-model-runner", "/engines/vllm/v1", "/engines/vllm/v1", "/version"),
        ("docker-model-runner", "/exp/vDD4.40/engines/v1", "/exp/vDD4.40/engines/v1", "/exp/vDD4.40/version"),
    ],
)
async def test_url_spellings(connect, fake, kind, suffix, base, health):
    fake.routes[f"{base}/chat/completions"] = chat_reply
    engine = await connect(kind, fake.url.removeprefix("http://") + suffix)
    await engine.probe()
    await engine.send()
    assert (fake.received[0].path, fake.posts[0].path) == (health, f"{base}/chat/completions")


async def test_a_failure_shows_the_url_tried(connect, fake):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unreachable, match=f"{url}/health: connection refused"):
        await (await connect("vllm", url)).probe()
    engine = await connect("openai", fake.url + "/v2")
    assert f"{fake.url}/v2/models" in (await engine.probe()).warnings[0]
    with pytest.raises(BackendError, match=f"{fake.url}/v2/chat/completions answers 404"):
        await engine.send()


async def test_a_route_that_the_engine_lacks_is_not_its_fault(connect, fake):
    engine = await connect("vllm", fake.url)
    await engine.probe()
    with pytest.raises(Unfit, match="/v1/embeddings"):
        await engine.send("embeddings", input="Hi")


@every_kind
async def test_unknown_fields_and_parts_reach_the_engine_unchanged(connect, fake, kind):
    fields = {"top_k": 3, "unheard_of": {"a": [1, None]}, "messages": [{"role": "x", "content": [{"type": "new"}]}]}
    await (await connect(kind, fake.url)).send(max_completion_tokens=5, **fields)
    assert (fields | {"max_tokens": 5}).items() <= fake.posts[0].body.items()


@pytest.mark.parametrize("kind", [kind for kind in RELAYED if kind != "fastflowlm"])
@pytest.mark.parametrize(("fields", "on"), [({"reasoning_effort": "none"}, False), ({"enable_thinking": True}, True)])
async def test_the_thinking_switch_is_a_template_argument(connect, fake, kind, fields, on):
    await (await connect(kind, fake.url)).send(**fields)
    assert fake.posts[0].body["chat_template_kwargs"] == {"enable_thinking": on}


@every_kind
async def test_length_hints_are_no_objection(connect, fake, kind):
    assert (await connect(kind, fake.url)).objection(ignore_eos=True, min_tokens=3) is None


@every_kind
async def test_the_config_can_name_fields_that_a_server_passes_over(connect, fake, kind):
    engine = await connect(kind, fake.url, unsupported_fields=["n", "top_logprobs"])
    assert engine.objection(n=1, top_logprobs=None) is None
    assert [engine.objection(n=2), engine.objection(top_logprobs=0)] == [
        "does not support `n`",
        "does not support `top_logprobs`",
    ]


async def test_a_stale_connection_is_replaced_once(connect, fake):
    fake.routes[CHAT] = lambda request: None if request.reused else chat_reply(request)
    engine = await connect("vllm", fake.url)
    await asyncio.gather(*(engine.send() for _ in range(3)))
    fake.received.clear()
    assert await engine.send()
    assert [request.reused for request in fake.posts] == [True, False]


async def test_a_new_connection_that_breaks_is_not_tried_again(connect, fake):
    fake.routes[CHAT] = lambda _: None
    with pytest.raises(Unreachable):
        await (await connect("vllm", fake.url)).send()
    assert len(fake.posts) == 1


async def test_a_kept_connection_that_breaks_late_is_not_tried_again(connect, fake, monkeypatch):
    """The engine may have read the request, and begun to work on it."""
    monkeypatch.setattr(transport, "_STALE_S", -1)
    fake.routes[CHAT] = lambda request: None if request.reused else chat_reply(request)
    engine = await connect("vllm", fake.url)
    await engine.send()
    with pytest.raises(Unreachable, match="closed the connection"):
        await engine.send()
    assert [request.reused for request in fake.posts] == [False, True]


async def test_a_connection_is_kept_but_retired_before_the_engine_closes_it(connect, fake, monkeypatch):
    engine = await connect("vllm", fake.url)
    await engine.send()
    await engine.send()
    monkeypatch.setattr(connection, "_MAX_IDLE_S", 0)
    await engine.send()
    assert [request.reused for request in fake.posts] == [False, True, False]
    await asyncio.to_thread(eventually, lambda: fake.posts[0].abandoned)


async def test_150_streams_reach_the_engine_at_once(connect, fake):
    everyone = threading.Barrier(150, timeout=60)
    fake.routes[CHAT] = lambda request: (everyone.wait(), chat_reply(request))[1]
    engine = await connect("vllm", fake.url)
    assert all(await asyncio.gather(*(engine.send(stream=True) for _ in range(150))))


async def test_cancelling_closes_the_connection(connect, fake):
    fake.routes[CHAT] = lambda request: eventually(lambda: request.abandoned) and None
    sending = asyncio.create_task((await connect("vllm", fake.url)).send())
    await asyncio.to_thread(eventually, lambda: fake.posts)
    sending.cancel()
    await asyncio.to_thread(eventually, lambda: fake.posts[0].abandoned)


@every_kind
async def test_keys_and_headers_go_with_probes_and_requests(connect, fake, kind):
    engine = await connect(kind, fake.url, api_key="sk-secret\n", headers={"X-Team": "blue"})
    await engine.probe()
    await engine.send()
    assert {(one.headers["authorization"], one.headers["x-team"]) for one in fake.received} == {
        ("Bearer sk-secret", "blue")
    }


@every_kind
async def test_a_refused_key_fails_the_probe_and_is_not_the_clients_401(connect, fake, kind):
    fake.answer = lambda _: as_json({"error": "Unauthorized: sk-secret"}, 401)
    engine = await connect(kind, fake.url, api_key="sk-secret")
    for ask in (engine.probe, engine.send):
        with pytest.raises(BackendError, match=r"check its `api_key`\.$") as raised:
            await ask()
        assert raised.value.status == 502


async def test_an_engine_that_wants_a_key_and_gets_none_says_where_to_put_one(connect, fake):
    fake.answer = lambda _: as_json({"error": "Unauthorized"}, 401)
    with pytest.raises(BackendError, match=r"wants a key \(401\): .* `paceline init URL`"):
        await (await connect("auto", fake.url)).probe()


async def test_a_redirect_is_not_followed(connect, fake):
    fake.routes[CHAT] = lambda _: as_json({}, 307, location="/elsewhere")
    with pytest.raises(BackendError, match="307"):
        await (await connect("vllm", fake.url)).send()
    assert len(fake.received) == 1


async def test_tls(connect, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    ca_file, cert_file, key_file = (tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem"))
    client = authority.issue_cert("gateway")
    for blob, file in (
        (authority.cert_pem, ca_file),
        (*client.cert_chain_pems, cert_file),
        (client.private_key_pem, key_file),
    ):
        blob.write_to_path(file)

    with Fake(tls=context) as fake:

        async def send(**tls):
            return await (await connect("vllm", fake.url, tls=tls)).send()

        with pytest.raises(Unreachable, match=r"not trusted \(see `tls.ca_file`\)"):
            await send()
        assert await send(verify=False) and await send(ca_file=ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
        with pytest.raises(Unreachable):
            await send(ca_file=ca_file)
        assert await send(ca_file=ca_file, cert_file=cert_file, key_file=key_file)
        with pytest.raises(ConfigError, match=r"key\.pem"):
            await send(ca_file=key_file)


@plain_and_streamed
async def test_retry_after_is_kept(connect, fake, stream):
    fake.routes[CHAT] = lambda _: as_json({"error": {"message": "Slow down"}}, 429, retry_after="7")
    with pytest.raises(Overloaded) as raised:
        await (await connect("openai", fake.url)).send(stream=stream)
    assert (raised.value.status, raised.value.retry_after_s) == (429, 7)


async def test_an_error_event_keeps_its_status(connect, fake):
    full = {"error": {"message": "The request queue is full.", "type": "SERVICE_UNAVAILABLE", "code": 503}}
    fake.routes[CHAT] = lambda _: as_events([full])
    with pytest.raises(Overloaded, match="queue is full"):
        await (await connect("sglang", fake.url)).send(stream=True)


async def test_a_reply_that_speaks_of_an_error_is_none(connect, fake):
    chunks = [chunk({"content": "error"}), chunk({}, "stop", error=None)]
    fake.routes[CHAT] = lambda _: as_events(chunks, done=False)
    assert await (await connect("vllm", fake.url)).send(stream=True) == chunks


async def test_a_plain_reply_to_a_streamed_request_becomes_a_chunk(connect, fake):
    fake.routes[CHAT] = lambda _: as_json({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]})
    [only] = await (await connect("openai", fake.url)).send(stream=True)
    assert only["choices"] == [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]


@pytest.mark.parametrize(
    ("status", "content_type", "limit"),
    [(200, "text/event-stream", "16 MiB"), (200, "application/json", "128 MiB"), (500, "text/plain", "128 MiB")],
)
async def test_an_endless_line_or_body_is_cut_off(connect, fake, status, content_type, limit):
    fake.routes[CHAT] = lambda _: Reply(itertools.repeat(b"x" * 2**20, 512), status, content_type)
    with pytest.raises(BackendError, match=limit):
        await (await connect("vllm", fake.url)).send(stream=True)
    await asyncio.to_thread(eventually, lambda: fake.posts[0].abandoned)


async def test_an_address_that_stays_silent_does_not_hold_up_a_hosts_next_one(connect, fake, monkeypatch):
    """A listener whose backlog is full answers no further connection."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as silent, socket.create_connection(silent.getsockname()):
        ports = (silent.getsockname()[1], int(fake.url.rpartition(":")[2]))

        async def addresses(*_, **__):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]

        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", addresses)
        engine = await connect("openai", f"http://localhost:{ports[1]}", timeouts={"connect_s": 60})
        assert await engine.send()
