import bz2
import gzip
import lzma

import pytest

from trfkit import InputError, ParameterError
from trfkit._io import text
from trfkit._io.output import replacing, replacing_compressed

CLEAN = "a b\n\ncafé\u00a0x\u2028y\u0085z\n"
LINES = [(1, "a b"), (2, ""), (3, "café\u00a0x\u2028y\u0085z")]


@pytest.mark.parametrize("block_bytes", [1, 3, 1 << 18])
@pytest.mark.parametrize(
    ("name", "data", "encoding"),
    [
        ("crlf", CLEAN.replace("\n", "\r\n").encode(), "utf-8"),
        ("mark", CLEAN.encode("utf-8-sig"), "utf-8"),
        ("unended", CLEAN[:-1].encode(), "utf-8"),
        ("wide", CLEAN.encode("utf-16"), "utf-16"),
        ("a.gz", gzip.compress(CLEAN.encode()), "utf-8"),
        ("A.GZ", gzip.compress(CLEAN.encode()), "utf-8"),
        ("joined", CLEAN.replace("\n", "\n\ufeff")[:-1].encode(), "utf-8"),
        ("a.bz2", bz2.compress(CLEAN.encode()), "utf-8"),
        ("a.xz", lzma.compress(CLEAN.encode()), "utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_saved_variants_read_alike(tmp_path, monkeypatch, name, data, encoding, block_bytes):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    (tmp_path / name).write_bytes(data)
    assert list(text.read_lines(tmp_path / name, encoding)) == LINES


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 3), ("utf-16", 1), ("utf-16-le", 3)])
def test_wrong_encoding_names_line_and_option(tmp_path, encoding, line):
    (tmp_path / "t").write_bytes("a\nb\ncafé x\n".encode(encoding))
    with pytest.raises(InputError, match=f"t, line {line}: .*encoding="):
        list(text.read_lines(tmp_path / "t"))


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_unknown_encoding(tmp_path, encoding):
    with pytest.raises(ParameterError, match=encoding):
        list(text.read_lines(tmp_path / "t", encoding))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("harm", [lambda b: b[:-9], lambda b: b[:14] + b"\xff" * 20 + b[34:]])
def test_damaged_archive(tmp_path, suffix, module, harm):
    path = tmp_path / f"t.{suffix}"
    path.write_bytes(harm(module.compress(" ".join(map(str, range(999))).encode())))
    with pytest.raises(InputError, match=path.name):
        list(text.read_lines(path))


def test_overlong_line_is_refused(tmp_path):
    (tmp_path / "t").write_bytes(b"a\n" + b"b" * (text.MAX_LINE_BYTES + 1))
    with pytest.raises(InputError, match=r"line 2: .*16 MiB"):
        list(text.read_lines(tmp_path / "t"))


def test_a_byte_order_mark_that_is_a_token_stays(tmp_path):
    (tmp_path / "t").write_text("a\tO\n\ufeff\tO\n")
    assert list(text.read_lines(tmp_path / "t"))[1] == (2, "\ufeff\tO")


def test_only_ascii_space_splits():
    assert text.split_tokens(" a\u3000b\tc\x1fd ") == ["a\u3000b", "c\x1fd"]


def test_failed_write_keeps_the_old_file(tmp_path):
    def fail():
        with replacing(tmp_path / "m") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    (tmp_path / "m").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["t", "t.gz", "t.bz2", "t.xz"])
def test_output_is_compressed_by_name(tmp_path, name):
    with replacing_compressed(tmp_path / name) as file:
        file.write(CLEAN.encode())
    assert list(text.read_lines(tmp_path / name)) == LINES
