"""Every container gives the same images, and a bad one is named."""

import codecs
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.data import arrays, open_images
from stylegan_fast.sampling import write_samples
from tests.image_sets.support import (
    CLASSES,
    IMAGES,
    as_folder,
    as_lmdb,
    as_tar,
    as_zip,
    encoded,
    nvidia_files,
    read,
    refusal,
)
from tests.support import ROOT, tiny_generator

CONTAINERS = pytest.mark.parametrize("pack", [as_folder, as_zip, as_tar])
LITTER = {
    ".DS_Store": b"?",
    "Thumbs.db": b"?",
    "LICENSE.txt": b"?",
    "00000/._img00000000.png": b"?",
    "__MACOSX/00000/img00000000.png": b"?",
    ".ipynb_checkpoints/img.png": b"?",
}


@CONTAINERS
@pytest.mark.parametrize("labels", [None, CLASSES, [[0.5, label] for label in CLASSES]])
def test_nvidia_datasets_among_stray_files(tmp_path, pack, labels):
    images = open_images(pack(tmp_path / "set", nvidia_files(labels) | LITTER))
    assert (read(images) == IMAGES).all()
    assert images.name(5).endswith(os.path.join("set", "00001/img00000005.png"))  # noqa: PTH118
    assert (None if images.labels is None else images.labels.tolist()) == labels


@pytest.mark.parametrize("pack", [as_zip, as_tar, as_folder])
def test_the_folder_around_a_dataset(tmp_path, pack):
    path = pack(tmp_path / "set", {f"faces/{name}": content for name, content in nvidia_files().items()})
    assert open_images(path).labels.tolist() == CLASSES


def test_a_label_file_saved_on_windows(tmp_path):
    files = nvidia_files()
    text = files["dataset.json"].decode().replace("/", "\\\\")
    for content in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        assert open_images(as_folder(tmp_path, files | {"dataset.json": content})).labels.tolist() == CLASSES


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dataset.json": b'{"labels": [["a'}, "not JSON"),
        ({"new.png": encoded(IMAGES[0])}, "no label for new.png"),
        (nvidia_files([-1] * 6), "whole numbers"),
        (nvidia_files([0.5] * 6), "whole numbers"),
        (nvidia_files([[1], [1, 2]] * 3), "differ in length"),
        (nvidia_files(["cat"] * 6), "00000.png with the text 'cat'"),
        (nvidia_files([None] * 6), "no label for 00000/"),
        (nvidia_files([["cat"]] * 6), "numbers or vectors"),
    ],
)
def test_bad_labels(tmp_path, change, cause):
    assert cause in refusal(as_zip(tmp_path / "set.zip", nvidia_files() | change))


def test_an_image_listed_twice_must_have_one_label(tmp_path):
    def with_entry(label):
        return as_folder(tmp_path, files | {"dataset.json": json.dumps({"labels": [*pairs, [name, label]]}).encode()})

    files = nvidia_files()
    pairs = json.loads(files["dataset.json"])["labels"]
    name, label = pairs[0]
    assert open_images(with_entry(label)).labels.tolist() == CLASSES
    assert f"gives {name} two labels, {label} and 77" in refusal(with_entry(77))


@CONTAINERS
def test_sub_folders_are_classes_but_ffhqs_are_not(tmp_path, pack):
    names = ["train/2/a.png", "train/2/more/b.png", "train/10/a.png"]
    images = open_images(pack(tmp_path / "a", dict.fromkeys(names, encoded(IMAGES[0]))))
    assert (images.labels.tolist(), images.label_names) == ([0, 0, 1], ["2", "10"])
    for index, names in enumerate([["00000/00000.png", "01000/01000.png"], ["a.png", "b/a.png"], ["b/a.png"]]):
        assert open_images(pack(tmp_path / str(index), dict.fromkeys(names, encoded(IMAGES[0])))).labels is None


def test_folders_are_in_natural_order_and_links_do_not_loop(tmp_path):
    folder = as_folder(tmp_path / "set", {f"seed{9997 + at}.PNG": encoded(image) for at, image in enumerate(IMAGES)})
    (folder / "up").symlink_to(tmp_path)
    assert (read(folder) == IMAGES).all()
    (folder / "gone.png").symlink_to("nowhere")
    assert "gone.png: No such file" in refusal(folder)


def test_several_sources_and_patterns(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = as_folder(tmp_path / "é [1]", nvidia_files() | LITTER)
    files = sorted(folder.glob("0*/i*.png"))
    assert (read(files[::-1]) == IMAGES[::-1]).all()
    assert (read("~/é*/**") == IMAGES).all()
    assert (read([files[0], IMAGES[1:4], Image.fromarray(IMAGES[4]), str(files[5])]) == IMAGES).all()
    assert open_images([folder, folder]).labels.tolist() == CLASSES * 2
    assert open_images([folder, files[0]]).labels is None


def test_arrays_in_any_layout(tmp_path):
    first = IMAGES.transpose(0, 3, 1, 2)
    np.save(tmp_path / "first.npy", first)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(IMAGES))
    np.savez(tmp_path / "unnamed.npz", IMAGES)
    for source in (IMAGES, torch.from_numpy(first), list(IMAGES), *tmp_path.iterdir()):
        assert (read(source) == IMAGES).all()
    assert (read(IMAGES[..., 0]) == IMAGES[..., :1]).all()
    assert (read(IMAGES[0]) == IMAGES[:1]).all()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_labels_in_npz_files(tmp_path, save):
    path = tmp_path / "set.npz"
    for labels in ({"labels": CLASSES, "label_names": list("abc")}, {"labels": ["abc"[c] for c in CLASSES]}):
        save(path, images=IMAGES, other=[1], **labels)
        images = open_images(path)
        assert (read(images) == IMAGES).all()
        assert (images.labels.tolist(), images.label_names) == (CLASSES, list("abc"))


def test_huge_arrays_are_mapped_not_read(tmp_path, monkeypatch):
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.uint8, (10**8, 8, 8, 3))  # a sparse file
    huge[-1] = IMAGES[0]
    assert (read(tmp_path / "huge.npy", indices=[10**8 - 1]) == IMAGES[0]).all()
    (tmp_path / "huge.npy").unlink()
    monkeypatch.setattr(arrays, "MAX_INFLATED_BYTES", 100)
    np.savez(tmp_path / "stored.npz", images=IMAGES)
    np.savez_compressed(tmp_path / "packed.npz", images=IMAGES)
    assert (read(tmp_path / "stored.npz") == IMAGES).all()
    assert "unzip it" in refusal(tmp_path / "packed.npz")


@pytest.mark.parametrize("format", ["png", "jpg", "grid", "npy", "tar", "tar-jpg"])
def test_every_form_of_samples(tmp_path, format):
    G = tiny_generator()
    write_samples(G, tmp_path, range(9998, 10003), format=format, shard_size=2)
    truth = torch.cat(list(sf.sample(G, range(9998, 10003)))).numpy()
    if "jpg" in format:
        truth = np.stack(
            [read(as_folder(tmp_path / ".x", {"a.jpg": encoded(i, "JPEG", quality=95)}))[0] for i in truth]
        )
    assert np.abs(read(tmp_path) - truth.astype(int)).max() <= 1


def test_samples_in_two_forms_are_not_counted_twice(tmp_path):
    for format in ("png", "grid"):
        write_samples(tiny_generator(), tmp_path, range(3), format=format)
    assert len(open_images(tmp_path)) == len(open_images(tmp_path / "*.png")) == 3
    write_samples(tiny_generator(), tmp_path, range(3), format="jpg")
    assert "several sets (seed*.jpg, seed*.png)" in refusal(tmp_path)
    assert len(open_images(ROOT / "tests/data/samples-v1")) == 1


@pytest.mark.parametrize(("count", "repeats"), [(6, 1), (600, 1), (9, 6)])  # one page, a tree, and overflow pages
def test_lmdb(tmp_path, count, repeats):
    images = np.random.default_rng(0).integers(0, 256, (count, 8 * repeats, 8 * repeats, 3), np.uint8)
    path = as_lmdb(tmp_path / "bedroom_train_lmdb", images)
    assert (read(path) == images).all()
    assert open_images(path / "data.mdb").name(5) == f"{path}/data.mdb/{5:040x}"
    os.truncate(path / "data.mdb", (path / "data.mdb").stat().st_size // 2)
    assert "truncated" in refusal(path)


def test_lmdb_gives_its_latest_transaction(tmp_path):
    for count in (1, 2, 3):
        assert len(open_images(as_lmdb(tmp_path, IMAGES[:count]))) == count


def test_what_is_no_image_set(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([print], object))
    np.savez(tmp_path / "two.npz", a=IMAGES, b=IMAGES)
    np.save(tmp_path / "cut.npy", IMAGES)
    os.truncate(tmp_path / "cut.npy", 500)
    os.truncate(as_tar(tmp_path / "cut.tar", nvidia_files()), 2048)
    os.truncate(as_zip(tmp_path / "cut.zip", nvidia_files()), 2000)
    as_zip(tmp_path / "bzip.zip", nvidia_files(), zipfile.ZIP_BZIP2)
    as_folder(tmp_path, {"set.tar.gz": b"\x1f\x8b\x08\0", "notes.txt": b"notes"})
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "objects.npy": "pickled",
        "two.npz": "holds a, b",
        "cut.npy": "truncated",
        "cut.tar": "truncated",
        "cut.zip": "truncated",
        "bzip.zip": "unpack",
        "set.tar.gz": "unpack",
        "notes.txt": "not an image",
        "pipe": "not a regular file",
        "missing": "does not exist",
        "*.png": "matches no images",
        "": "bzip.zip, name that file",
    }
    for name, cause in causes.items():
        message = refusal(tmp_path / name)
        assert str(tmp_path / name) in message
        assert cause in message
    for source, cause in [
        ("", "empty"),
        ([], "no images"),
        (None, "NoneType"),
        (IMAGES / 255, "float64"),
        (torch.zeros(1, 3, 8, 8, dtype=torch.bfloat16), "range is unknown"),
        (IMAGES[:0], "[0, 8, 8, 3]"),
        (IMAGES[0].T, "one colour image or 3 grey"),
        (np.zeros((4, 8, 8), np.uint8), "one colour image or 4 grey"),
    ]:
        assert cause in refusal(source)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([as_zip, as_tar]), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_a_damaged_archive_is_refused_or_gives_true_images(tmp_path, pack, place, change):
    path = pack(tmp_path / "set", nvidia_files())
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= change
    path.write_bytes(content)
    try:
        images = read(path)
    except sf.InputError:
        return
    assert all((image == IMAGES).all((1, 2, 3)).any() for image in images)


@pytest.mark.parametrize("stray", ["folder.png", "cat.zip"])
def test_a_pattern_never_drops_the_folders_that_it_matches(tmp_path, stray):
    as_folder(tmp_path, {"cat/deep/1.png": encoded(IMAGES[0]), "dog/1.png": encoded(IMAGES[1]), "docs/a.txt": b""})
    (tmp_path / stray).write_bytes(encoded(IMAGES[2]))
    assert f"both files, such as {stray}, and folders of images, such as cat" in refusal(tmp_path / "*")
    assert len(open_images(tmp_path / "**")) == 2 + stray.endswith(".png")


def test_batches_in_one_npz_are_not_cut_to_the_first(tmp_path):
    np.savez(tmp_path / "batches.npz", IMAGES[:4], IMAGES[4:])
    assert "arr_0 and arr_1 both" in refusal(tmp_path / "batches.npz")
    np.savez_compressed(tmp_path / "labelled.npz", IMAGES, np.uint8(CLASSES))
    assert (read(tmp_path / "labelled.npz") == IMAGES).all()


def test_an_archive_never_hides_a_member(tmp_path):
    joined = as_tar(tmp_path / "joined.tar", nvidia_files())
    joined.write_bytes(2 * joined.read_bytes())
    assert "several joined" in refusal(joined)
    flat = as_zip(tmp_path / "flat.zip", {"1.png": encoded(IMAGES[0])})
    with zipfile.ZipFile(flat, "a") as archive, pytest.warns(UserWarning, match="Duplicate name"):
        archive.writestr("1.png", encoded(IMAGES[1]))
    assert "several files named 1.png" in refusal(flat)


def test_a_zip_from_macos_has_the_classes_of_its_folder(tmp_path, monkeypatch):
    files = {f"{name}/1.png": encoded(IMAGES[0]) for name in ("яблоко", "кот", "рыба", "café")}
    monkeypatch.setattr(zipfile.ZipInfo, "_encodeFilenameFlags", lambda info: (info.filename.encode(), info.flag_bits))
    zipped, loose = open_images(as_zip(tmp_path / "set.zip", files)), open_images(as_folder(tmp_path / "set", files))
    assert zipped.label_names == loose.label_names == ["café", "кот", "рыба", "яблоко"]


@pytest.mark.parametrize("other", [b'{"name": "pets"}', b'{"labels": ["cat", "dog"]}'])
def test_another_tool_s_files_leave_a_set_as_it_is(tmp_path, other):
    files = dict.fromkeys(["set/cat/1.png", "set/dog/1.png", "set/cat/@eaDir/1.png/small.png"], encoded(IMAGES[0]))
    as_folder(tmp_path, files | {"set/dataset.json": other})
    assert open_images(tmp_path).label_names == ["cat", "dog"]
    assert len(open_images(tmp_path / "**" / "*.png")) == 2
