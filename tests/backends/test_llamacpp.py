import pytest

from gateway.errors import ClientError

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("a", "b")]


@pytest.mark.parametrize("kind", ["llamacpp", "docker-model-runner"])
@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ({"tools": TOOLS, "tool_choice": TOOLS[1]}, {"tools": TOOLS[1:], "tool_choice": "required"}),
        (
            {"response_format": {"type": "json_object"}},
            {"response_format": {"type": "json_object", "schema": {"type": "object"}}},
        ),
    ],
)
async def test_what_it_would_pass_over_is_said_in_its_own_terms(connect, fake, kind, asked, sent):
    await (await connect(kind, fake.url)).send(**asked)
    assert sent.items() <= fake.posts[0].body.items()


async def test_a_named_function_must_be_among_the_tools(connect, fake):
    with pytest.raises(ClientError, match="not in `tools`"):
        await (await connect("llamacpp", fake.url)).send(tools=TOOLS[:1], tool_choice=TOOLS[1])


async def test_echo_is_an_objection(connect, fake):
    engine = await connect("llamacpp", fake.url)
    objections = [engine.objection("completions", prompt="Hi", echo=echo) for echo in (True, False)]
    assert objections == ["does not support `echo`", None]
