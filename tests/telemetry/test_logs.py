"""Writing lines without ever waiting, and saying only so much about floods."""

import logging
import os
import sys
import threading

import pytest

from gateway.telemetry.incidents import Incidents
from gateway.telemetry.line_writer import MAX_BACKLOG_LINES, LineWriter
from gateway.telemetry.messages import guarded_messages


@pytest.mark.parametrize("is_blocking", [True, False])
def test_each_line_for_a_stalled_pipe_arrives_whole_or_is_counted(is_blocking):
    reader, descriptor = os.pipe()
    os.set_blocking(descriptor, is_blocking)
    dropped = []
    lines = [b"a" * 300 + b"\n", b"b" * 200 + b"\n"]
    writers = [LineWriter(os.dup(descriptor), lambda count, _: dropped.append(count)) for _ in lines]
    os.close(descriptor)
    for _ in range(3 * MAX_BACKLOG_LINES):
        for writer, line in zip(writers, lines, strict=True):
            writer.add(line)
    assert sum(dropped) >= MAX_BACKLOG_LINES

    for writer in writers:
        threading.Thread(target=writer.close).start()
    with os.fdopen(reader, "rb") as pipe:
        arrived = pipe.readlines()
    assert set(arrived) == set(lines)
    assert len(arrived) + sum(dropped) == 6 * MAX_BACKLOG_LINES


def test_lines_for_a_reader_that_has_gone_are_counted():
    reader, descriptor = os.pipe()
    os.close(reader)
    incidents = Incidents()
    writer = LineWriter(descriptor, incidents.request_lines_dropped)
    for _ in range(5):
        writer.add(b"line\n")
    writer.close()
    assert incidents.dropped_lines["requests"] == 5


def test_no_way_of_writing_a_message_shows_a_key(capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    secrets = {"Bearer sk-0123456789", "ollama"}
    with guarded_messages(secrets, Incidents()):
        secrets.add("sk-0123456789-later")
        logging.error("ollama failed", exc_info=ValueError("bad key sk-0123456789"))
        print("sk-0123456789-later")
        print("sk-0123456789", file=sys.stderr)
    assert capfd.readouterr() == ("", "ollama failed\nValueError: bad key ***\n***\n***\n")


def test_a_flood_is_mentioned_once_a_minute_with_what_was_left_out(caplog):
    seconds = iter(range(121))
    incidents = Incidents(lambda: next(seconds))
    for _ in range(121):
        incidents.access_denied("invalid_api_key", "10.0.0.1")
    first = "A request from 10.0.0.1 was denied: invalid_api_key."
    assert caplog.messages == [first, *[f"{first} There were 59 more since the last such line."] * 2]
    assert incidents.denials["invalid_api_key"] == 121
