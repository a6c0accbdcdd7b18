import errno
import gzip
import lzma
from unittest import mock

import pytest

from semiring.files import InputError, read_lines, write_atomically


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_end_only_at_line_endings(tmp_path, pack, encoding):
    (tmp_path / "file").write_bytes(pack("é\r\n\nb\u2028c\x0cd\re".encode(encoding)))
    assert list(read_lines(tmp_path / "file")) == ["é", "", "b\u2028c\x0cd", "e"]


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        list(read_lines(tmp_path / "absent"))


@pytest.mark.parametrize("name", ["file.txt", "file.gz", "file.xz"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, name):
    def write(content):
        with write_atomically(tmp_path / name) as stream:
            stream.write(b"start ")
            stream.write(content)

    write(b"old")
    with pytest.raises(TypeError):
        write(None)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert list(read_lines(tmp_path / name)) == ["start old"]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_line_past_the_limit_is_refused_before_its_end_is_read(tmp_path, ending):
    whole = gzip.compress(b"12345" + ending + b"x" * 10**6)
    (tmp_path / "file").write_bytes(whole[:-20])  # Reading on would meet the truncation.
    lines = read_lines(tmp_path / "file", max_length=5)
    assert next(lines) == "12345"
    with pytest.raises(InputError, match="line 2: longer than the limit of 5 characters"):
        next(lines)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_is_named_and_like_an_interrupt_loses_nothing(tmp_path, monkeypatch, failure):
    (path := tmp_path / "file").write_text("old")
    monkeypatch.setattr("os.fsync", mock.Mock(side_effect=failure))
    with pytest.raises(type(failure)) as caught, write_atomically(path) as stream:
        stream.write(b"new")
    assert getattr(caught.value, "filename", str(path)) == str(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_file_keeps_its_mode_and_an_archive_has_no_name_or_time(tmp_path):
    (path := tmp_path / "private.gz").touch(0o600)
    with write_atomically(path) as stream:
        stream.write(b"text")
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes()[3:8] == bytes(5)
