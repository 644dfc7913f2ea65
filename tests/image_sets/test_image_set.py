"""Batches, skipping and fingerprints."""

import hashlib
import itertools
import os
import shutil
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError
from stylegan_fast.data import digests, image_set, open_images
from tests.image_sets.support import CLASSES, IMAGES, as_folder, as_tar, as_zip, encoded, nvidia_files, read, refusal


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    return [open_images(IMAGES), *(open_images(p(folder / p.__name__, nvidia_files())) for p in (as_folder, as_zip))]


@given(st.lists(st.integers(0, 5), max_size=40), st.integers(1, 20), st.integers(1, 5))
def test_batches_follow_the_indices(sets, indices, batch_size, cores):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_set, "usable_cores", lambda: cores)
        for images in sets:
            batches = list(images.batches(batch_size, indices=np.array(indices, int)))
            expected = [IMAGES[indices[at : at + batch_size]] for at in range(0, len(indices), batch_size)]
            assert [batch.tolist() for batch in batches] == [batch.tolist() for batch in expected]
            assert all(batch.flags.writeable and batch.flags.c_contiguous for batch in batches)


def test_endless_indices_are_read_only_a_little_ahead(sets, monkeypatch):
    monkeypatch.setattr(image_set, "usable_cores", lambda: 2)
    for images in sets:
        counter = itertools.count()
        batches = images.batches(4, indices=(index % 6 for index in counter))
        assert sum(map(len, itertools.islice(batches, 50))) == 200
        assert next(counter) <= 200 + 5 * 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"indices": [6]}, "no image 6"),
        ({"indices": [-1]}, "no image -1"),
        ({"size": 0}, "size is 0"),
        ({"size": 10**6}, "limit"),
        ({"channels": 5}, "1 to 4"),
    ],
)
def test_bad_arguments(sets, options, cause):
    assert all(cause in refusal(images, **options) for images in sets)


def test_the_usual_size_is_the_commonest(tmp_path):
    assert read([IMAGES[0, :5], IMAGES]).shape == (7, 8, 8, 3)


def test_skipping_is_opt_in_and_counted(tmp_path, capsys):
    files = nvidia_files()
    broken = {name: files[name][:150] for name in ("00000/img00000001.png", "00001/img00000004.png")}
    path = as_zip(tmp_path / "set.zip", files | broken)
    assert "set.zip/00000/img00000001.png" in refusal(path)
    images = open_images(path, skip_unreadable=True)
    assert "Skipped 2 of 6 images" in capsys.readouterr().err
    assert (read(images) == IMAGES[[0, 2, 3, 5]]).all()
    assert images.labels.tolist() == [CLASSES[index] for index in (0, 2, 3, 5)]
    assert images.name(3).endswith("5.png")
    assert "img00000004.png" in images.skipped[1]
    assert images.fingerprint() != open_images(path).fingerprint()
    with pytest.raises(InputError, match="no image in"):
        open_images(as_folder(tmp_path / "bad", broken), skip_unreadable=True)


@pytest.mark.parametrize("pack", [as_folder, as_zip, as_tar])
def test_a_fingerprint_is_of_contents_and_labels(tmp_path, pack):
    changes = [{}, {"00000/img00000000.png": encoded(IMAGES[1])}, nvidia_files([0] * 6)]
    found = [open_images(pack(tmp_path / str(at), nvidia_files() | c)).fingerprint() for at, c in enumerate(changes)]
    assert len(set(found)) == 3
    assert open_images(shutil.move(tmp_path / "0", tmp_path / "moved")).fingerprint() == found[0]


def test_fingerprints_stay_the_same_between_releases(tmp_path):
    """Stored statistics and results are keyed by them."""
    folder = as_folder(tmp_path, {"a.pgm": b"P5 1 1 255 a", "b.pgm": b"P5 1 1 255 b"})
    sources = folder, as_zip(tmp_path / "a.zip", {"a.pgm": b"P5 1 1 255 a"}), np.zeros((1, 2, 2, 3), np.uint8)
    assert [open_images(source).fingerprint()[:8] for source in sources] == ["451e5a90", "aba51c9f", "8a77a512"]


@pytest.fixture
def reads(monkeypatch):
    """The files that were hashed."""
    names, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: names.append(file.name) or file_digest(file, kind))
    return names


def test_only_changed_files_are_read_again(tmp_path, monkeypatch, reads, cache):
    monkeypatch.setattr(digests, "SETTLING_SECONDS", -1)
    folder = as_folder(tmp_path, {f"{at}.bmp": encoded(image, "BMP") for at, image in enumerate(IMAGES)})
    before = open_images(folder).fingerprint()
    assert open_images(folder).fingerprint() == before
    assert len(reads) == 6

    path = folder / "2.bmp"  # the same inode, size and modification time, as after `cp -p`
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        time.sleep(0.01)
        path.write_bytes(encoded(IMAGES[0], "BMP"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = open_images(folder).fingerprint()
    assert after != before
    assert reads[6:] == [str(path)]

    (record,) = cache.glob("*/*")
    record.write_bytes(record.read_bytes()[:-1] + b"?!")
    assert open_images(folder).fingerprint() == after


def test_a_file_that_has_only_just_been_written_is_not_remembered(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(digests, "SETTLING_SECONDS", 1000)
    np.save(tmp_path / "set.npy", IMAGES)
    assert len({open_images(tmp_path / "set.npy").fingerprint() for _ in range(2)}) == 1
    assert len(reads) == 2


def test_a_fingerprint_is_never_of_other_data_than_is_read(tmp_path):
    array = IMAGES.copy()
    images = open_images(array)
    before = images.fingerprint()
    array[3, 0, 0, 0] ^= 1
    assert images.fingerprint() != before

    np.savez_compressed(tmp_path / "set.npz", IMAGES)
    images = open_images(tmp_path / "set.npz")
    np.savez_compressed(tmp_path / "set.npz", IMAGES[1:])
    with pytest.raises(InputError, match="changed since it was opened"):
        images.fingerprint()
