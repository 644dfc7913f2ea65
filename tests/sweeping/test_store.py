import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError
from stylegan_fast.fingerprints import json_fingerprint
from stylegan_fast.metrics import Result
from stylegan_fast.sweeping.store import Store
from tests.support import ROOT

RESULT = Result("fid50k", 4.4159, None, {"samples": 50_000}, seconds=965.0, details={"mean_term": 1.5})


def filled(path, count=2):
    store = Store(path)
    for number in range(count):
        store.add_result(f"{number}é\n.pkl", (str(number), "s"), RESULT, 1)
    return path


def test_a_line_has_nvidias_fields(tmp_path):
    record = json.loads(filled(tmp_path / "r.jsonl", 1).read_text())
    nvidias = {"results": {"fid50k": 4.4159}, "metric": "fid50k", "total_time": 965.0, "total_time_str": "16m 05s"}
    assert record.items() >= (nvidias | {"num_gpus": 1, "snapshot_pkl": "0é\n.pkl", "version": 1}).items()
    assert record["timestamp"] > 1e9


@given(st.floats(0, 1), st.integers(0, 3))
def test_a_file_cut_anywhere_keeps_its_whole_records_and_can_be_added_to(share, zeros):
    with tempfile.TemporaryDirectory() as folder:
        whole = (path := filled(Path(folder, "r.jsonl"))).read_bytes()
        cut = round(share * len(whole))
        path.write_bytes(whole[:cut] + bytes(zeros))
        ends = [at for at, byte in enumerate(whole) if byte == 10]
        kept = sum(cut > end or (cut == end and not zeros) for end in ends)
        Store(path).add_result("new", ("new", "s"), RESULT, 0)
        assert list(Store(path).results.values()) == [RESULT] * (kept + 1)
        assert len([json.loads(line) for line in path.read_text().splitlines()]) == kept + 1


def test_a_file_saved_by_an_editor_still_reads(tmp_path):
    path = filled(tmp_path / "r.jsonl")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").strip())
    Store(path).add_result("new", ("new", "s"), RESULT, 0)
    assert len(Store(path).results) == 3


def test_a_damaged_line_costs_only_itself(tmp_path):
    path = filled(tmp_path / "r.jsonl", 3)
    path.write_text(path.read_text().replace('"weights": "1"', '"wei'))
    with pytest.warns(UserWarning, match="line 2 is damaged"):
        assert list(Store(path).results) == [("0", "s"), ("2", "s")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"results": {"fid50k": 3}}\n', "not the results of a sweep"),
        ("my notes", "not the results of a sweep"),
        ('{"kind": "stylegan-fast sweep", "version": 2}\n', "version 2.*upgrade"),
    ],
)
def test_other_files_are_refused_and_left_alone(tmp_path, content, message):
    (path := tmp_path / "r.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        Store(path)
    assert path.read_text() == content


def test_many_writers_lose_nothing(tmp_path):
    def write(name):
        store = Store(tmp_path / "r.jsonl")
        for number in range(8):
            store.add_result(name, (name, str(number)), Result("m", 1.0, None, {"long": "x" * 20_000}), 0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
    assert len(Store(tmp_path / "r.jsonl").results) == 24


def test_version_1_still_opens_under_the_same_keys(tmp_path):
    store = Store(Path(shutil.copy(ROOT / "tests" / "data" / "sweep-v1" / "results.jsonl", tmp_path)))
    assert store.results == {("ab12", json_fingerprint(["fid50k", {"samples": 50_000}, "float32"])): RESULT}
    assert [(name, message) for name, _, message in store.errors] == [("b.pkl", "the file is empty (0 bytes)")]
