"""`make demo FILE=...` keeps each distinct line once, whatever the file holds."""

import gzip
import os
import re
import subprocess

import pytest

from demo import file_lines
from harness import ROOT, scratch_directory

LINES = [
    b"https://example.org/", b"https://example.org/ ", b"HTTPS://EXAMPLE.ORG/", b"\\.", b"\\N",
    b"back\\slash\\", b"tab\there", b'"quoted", \'twice\'', b"lone\rreturn", b":variable", b" a",
    "https://例え.jp/é".encode(), b"latin \xe9", b"latin \xe8", b"nul \0 byte", b"x" * 300_000,
]


def demo(**variables):
    """Also checks that the demo leaves nothing in its temporary directory."""
    scratch = scratch_directory()
    result = subprocess.run(
        ["make", "--silent", "demo", *(f"{name}={value}" for name, value in variables.items())],
        cwd=ROOT, env={**os.environ, "TMPDIR": str(scratch)}, capture_output=True, text=True)
    assert not list(scratch.iterdir())
    return result


def rows_in_and_kept(result):
    assert result.returncode == 0, result.stderr
    table = re.findall(r"([\d,]+) +([\d,]+) +[\d.]+ s +[\d.]+ MB$", result.stdout, re.MULTILINE)
    return [tuple(int(figure.replace(",", "")) for figure in row) for row in table]


def races(result):
    """For each contender under concurrent writers: rows in, duplicates and rows lost."""
    table = re.findall(r"^(\S.*?) +([\d,]+) +([\d,]+) +([\d,]+) +[\d,]+ +[\d.]+ MB$", result.stdout,
                       re.MULTILINE)
    return {title: [int(figure.replace(",", "")) for figure in row] for title, *row in table}


def test_each_round_stores_each_line_once(tmp_path):
    (tmp_path / "in").write_text("".join(f"{n * 7919 % 3000}\n" for n in range(5100)))
    result = demo(FILE=tmp_path / "in")
    assert races(result) == dict.fromkeys(["unique index", "hash index", "bf_unique"],
                                          [10200, 0, 0])
    _, _, workdays, weekend, guarded, backfilled = (kept for _, kept in rows_in_and_kept(result))
    assert 0 < weekend < workdays and workdays + weekend == guarded == 3000
    assert backfilled > 0 and f"DELETE {backfilled}\n" in result.stdout


def test_awkward_file(tmp_path):
    source, kept = tmp_path / "it's my -file.txt", tmp_path / "kept.txt"
    source.write_bytes(b"\n".join(LINES) + b"\n\n\r\n   \n \t\r\n" + b"\r\n".join(LINES))
    count = len(LINES)
    result = demo(FILE=source, OUT=kept)
    assert rows_in_and_kept(result)[:2] == [(2 * count, count), (2 * count, 0)]
    assert races(result) == dict.fromkeys(["hash index", "bf_unique"], [4 * count, 0, 0])
    assert "too long" in result.stdout
    assert kept.read_bytes() == b"".join(line + b"\n" for line in LINES)


def test_lines_that_end_in_cr(tmp_path):
    (tmp_path / "in").write_bytes(b"a\rb\r\ra\rc\r")
    assert rows_in_and_kept(demo(FILE=tmp_path / "in", OUT=tmp_path / "out"))[0] == (4, 3)
    assert (tmp_path / "out").read_bytes() == b"a\nb\nc\n"


@pytest.mark.parametrize("content", [
    b"a\rb\rc", b"a\rb\rc\n", b"a\rb\rc\r\n", b"\xef\xbb\xbfa\rb\rc\r", b"a\r\r\rb\nc\r",
    b"a\r\nb\r\nc\r", b"a" + b"\r" * 2**20 + b"\nb\rc"], ids=lambda content: repr(content[:12]))
def test_every_mix_of_line_ends(tmp_path, content):
    (tmp_path / "in").write_bytes(content)
    assert list(file_lines(tmp_path / "in")) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("name", ["price$5", "$$ $(error x) ${HOME} `id` #%\\ $("])
def test_paths_are_taken_as_they_are(tmp_path, name):
    source, kept = tmp_path / f"in {name}", tmp_path / f"out {name}"
    source.write_bytes(b"a\nb\na\n")
    assert rows_in_and_kept(demo(FILE=source, OUT=kept))[0] == (3, 2)
    assert set(tmp_path.iterdir()) == {source, kept}
    assert kept.read_bytes() == b"a\nb\n"


def test_empty_file(tmp_path):
    (tmp_path / "empty").touch()
    assert rows_in_and_kept(demo(FILE=tmp_path / "empty")) == [(0, 0)] * 6


def test_missing_file(tmp_path):
    result = demo(FILE=tmp_path / "missing")
    assert result.returncode != 0
    assert "No such file" in result.stderr and "Traceback" not in result.stderr


def test_compressed_file_is_refused(tmp_path):
    (tmp_path / "urls.gz").write_bytes(gzip.compress(b"a\nb\n"))
    assert "is compressed" in demo(FILE=tmp_path / "urls.gz").stderr


def test_byte_order_marks(tmp_path):
    (tmp_path / "utf-8").write_text("a\nb\na\n", encoding="utf-8-sig")
    assert rows_in_and_kept(demo(FILE=tmp_path / "utf-8"))[0] == (3, 2)
    (tmp_path / "utf-16").write_text("a\nb\na\n", encoding="utf-16")
    assert "is UTF-16" in demo(FILE=tmp_path / "utf-16").stderr
