import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast.errors import InputError
from stylegan_fast.records import DamagedRecordError, RecordFile

FORMAT = RecordFile("notes", 2, "a file of notes", {"settings": dict})
values = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5)


@given(st.dictionaries(st.text(), values, max_size=3))
def test_what_is_written_is_read(tmp_path_factory, settings):
    path = tmp_path_factory.mktemp("records") / "new" / "notes.json"
    assert FORMAT.read(path) is None
    FORMAT.write(path, settings=settings)
    assert FORMAT.read(path) == {"settings": settings}


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"\xff",
        b"[" * 100_000,
        b"[]",
        b'{"kind": "other", "version": 9}',
        b'{"kind": "notes", "version": "1", "settings": {}}',
        b'{"kind": "notes", "version": 1}',
    ],
    ids=lambda text: repr(text[:40]),
)
def test_anything_else_is_damage(tmp_path, text):
    (tmp_path / "notes.json").write_bytes(text)
    with pytest.raises(DamagedRecordError, match=r"notes\.json is damaged"):
        FORMAT.read(tmp_path / "notes.json")


def test_a_newer_one_is_refused_whatever_its_fields(tmp_path):
    (tmp_path / "notes.json").write_text(json.dumps({"kind": "notes", "version": 3}))
    with pytest.raises(InputError, match=r"notes\.json has format version 3, but this release reads up to 2"):
        FORMAT.read(tmp_path / "notes.json")
