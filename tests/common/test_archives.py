"""The container of saved files."""

import json
import os
import zipfile

import numpy as np
import pytest

from suchthat.common.archives import Format

THING = Format("thing", 2)
ARRAYS = {"a": np.arange(6, dtype=">u4").reshape(2, 3).T, "none": np.empty(0), "b": np.ones(2) > 0}


@pytest.fixture
def path(tmp_path):
    THING.save(tmp_path / "thing", {"name": "é"}, ARRAYS)
    return tmp_path / "thing"


def contents(path, kind=THING):
    with kind.load(path) as archive:
        return archive.fields, {name: x.tolist() for name, x in archive.arrays.items()}


def test_a_file_holds_what_was_saved(path):
    assert contents(path) == ({"name": "é"}, {name: x.tolist() for name, x in ARRAYS.items()})
    with Format("thing", 3).load(path) as archive:
        assert archive.version == 2
        assert archive.array("a", np.uint32, 2).flags.writeable


def test_other_and_newer_formats_are_refused(path):
    with pytest.raises(ValueError, match=r"holds a suchthat\.thing, not a suchthat\.world"):
        contents(path, Format("world", 2))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        contents(path, Format("thing", 1))
    with pytest.raises(ValueError, match=r"damaged.*a is not"), THING.load(path) as archive:
        archive.array("a", np.float64)
    with pytest.raises(FileNotFoundError):
        contents(path.with_name("absent"))


def test_no_cut_or_changed_byte_changes_what_is_read(path):
    whole, expected = path.read_bytes(), contents(path)
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            try:
                assert contents(path) == expected
            except ValueError as error:
                assert "damaged" in str(error)


@pytest.mark.parametrize("entry", [["O", [1]], ["<f8", [10**12]], ["<f8"], None])
def test_an_array_must_be_numbers_of_the_stated_size(path, entry):
    header = {"format": "suchthat.thing", "version": 1, "arrays": {"a": entry}, "fields": {}}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("a.bin", bytes(8))
    with pytest.raises(ValueError, match="damaged"):
        contents(path)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*thing"):
        THING.save(path, {}, {})
    assert path.read_bytes() == before
    assert [*path.parent.iterdir()] == [path]
