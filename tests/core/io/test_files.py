import os

import pytest

from leastwise.kit import write_atomically


def test_write_atomically_several_directories_writes_only_those_files(tmp_path):
    (tmp_path / "figures").mkdir()
    contents = {tmp_path / "a": b"first", tmp_path / "figures" / "a": b"second"}

    write_atomically(contents)

    assert set(tmp_path.rglob("*")) == {*contents, tmp_path / "figures"}
    assert {path: path.read_bytes() for path in contents} == contents


def test_write_atomically_failure_on_last_file_keeps_every_existing_file(tmp_path, monkeypatch):
    def raise_if_large(descriptor):
        if os.fstat(descriptor).st_size > 3:
            raise OSError(28, "No space left on device")

    existing = {tmp_path / "a": b"old", tmp_path / "b": b"old"}
    write_atomically(existing)
    monkeypatch.setattr(os, "fsync", raise_if_large)

    with pytest.raises(OSError, match="No space"):
        write_atomically({tmp_path / "a": b"new", tmp_path / "b": b"too large"})

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == existing
