"""A set that is damaged, or is not what it seems, is refused; it never silently gives fewer or other images."""

import random
import tarfile

import lmdb
import numpy as np
import pytest
from PIL import ExifTags

from stylegan_fast import InputError
from stylegan_fast.data import open_images
from tests.image_sets.support import CLASSES, IMAGES, as_folder, as_zip, encoded, nvidia_files, read, refusal

WRITERS = {
    "set.zip": lambda path: as_zip(path, nvidia_files()),
    "stored.npz": lambda path: np.savez(path, images=IMAGES, labels=CLASSES),
    "packed.npz": lambda path: np.savez_compressed(path, images=IMAGES, labels=CLASSES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_changed_bit_never_changes_the_images_or_labels(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    whole, rng, refusals = path.read_bytes(), random.Random(0), []
    for at in [*range(0, len(whole), 7), *range(whole.index(b"PK\x01\x02"), len(whole))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        try:
            pixels, labels = read(path), open_images(path).labels
        except InputError as error:
            refusals.append(str(error))
        else:
            assert np.array_equal(pixels, IMAGES), at
            assert np.array_equal(labels, CLASSES), at
    assert refusals
    assert all(name in message and message.isprintable() for message in refusals)


def test_arrays_saved_one_after_another_are_refused(tmp_path):
    with (tmp_path / "set.npy").open("wb") as file:
        np.save(file, IMAGES[:3])
        np.save(file, IMAGES[3:])
    assert "holds several" in refusal(tmp_path / "set.npy")


def test_a_raw_files_preview_is_not_taken_for_the_photo(tmp_path):
    (tmp_path / "a.dng").write_bytes(encoded(IMAGES[0], "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1}))
    assert "small preview" in refusal(tmp_path / "a.dng")


def test_an_lmdb_of_several_sizes_is_refused(tmp_path):
    with lmdb.open(str(tmp_path), map_size=2**20) as database, database.begin(write=True) as transaction:
        transaction.put(b"4-00000", encoded(IMAGES[0, :4, :4]))
        transaction.put(b"8-00000", encoded(IMAGES[0]))
        transaction.put(b"length", b"1")
    with pytest.raises(InputError, match="several sizes"):
        open_images(tmp_path, skip_unreadable=True)


def test_a_tar_may_start_like_a_zip(tmp_path):
    as_folder(tmp_path, {"PKU/a.png": encoded(IMAGES[0])})
    with tarfile.open(tmp_path / "set.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(tmp_path / "PKU", "PKU")
    assert np.array_equal(read(tmp_path / "set.tar"), IMAGES[:1])


def test_a_pattern_may_lie_in_a_folder_named_like_one(tmp_path):
    as_folder(tmp_path, {"Photos [20]/a.png": encoded(IMAGES[0]), "Photos 2/b.png": encoded(IMAGES[1])})
    assert np.array_equal(read(tmp_path / "Photos [20]/*.png"), IMAGES[:1])
    assert np.array_equal(read(tmp_path / "Photos [12]/*.png"), IMAGES[1:2])


def test_a_url_is_not_taken_for_a_path():
    assert refusal("https://example.invalid/a.jpg?key=1").startswith("https://example.invalid/a.jpg is a URL")
