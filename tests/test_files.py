import os

from stylegan_fast.files import write_file


def test_new_bytes_reach_the_disk_before_they_replace_the_old(tmp_path, monkeypatch):
    (path := tmp_path / "state").write_bytes(b"old")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_size, path.read_bytes())))
    write_file(path, b"newer", overwrite=True)
    assert (synced, path.read_bytes()) == ([(5, b"old")], b"newer")
