"""How a user's file becomes text."""

import pytest

from gateway.stored.text import UnreadableFile, open_text, read_text

LIMIT = 2**20


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_and_line_end_reads_the_same(tmp_path, encoding, mark, newline):
    path = tmp_path / "a"
    path.write_bytes(f"{mark}Où?{newline}日本 🙂{newline}".encode(encoding))
    assert read_text(path, max_bytes=LIMIT) == "Où?\n日本 🙂\n"


def test_a_code_page_is_refused_unless_bad_bytes_may_be_replaced(tmp_path):
    path = tmp_path / "a"
    path.write_bytes("Où?".encode("cp1252"))
    with pytest.raises(UnreadableFile, match="the byte 0xf9 is not utf-8 text; save the file as UTF-8"):
        read_text(path, max_bytes=LIMIT)
    assert read_text(path, max_bytes=LIMIT, errors="replace") == "O\ufffd?"


def test_lines_are_decoded_only_as_they_are_read(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"line\n" * 100_000 + b"\xff")
    with open_text(path, max_bytes=LIMIT) as text:
        assert next(text) == "line\n"


def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(UnreadableFile, match="a: No such file"):
        read_text(path, max_bytes=LIMIT)
    path.write_bytes(b"a" * (LIMIT + 1))
    with pytest.raises(UnreadableFile, match="a: over the limit of 1 MiB"):
        read_text(path, max_bytes=LIMIT)
