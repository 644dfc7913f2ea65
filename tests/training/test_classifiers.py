import numpy as np
import pytest
import torch

import stylegan_fast as sf
from stylegan_fast.data import open_images
from stylegan_fast.training import classifiers
from stylegan_fast.training.reals import require_labels
from stylegan_fast.training.trainer import as_floats
from tests.image_sets.support import IMAGES, as_folder, encoded

TINY = {"kimg": 1, "fmap_max": 32, "device": "cpu"}


def saved(path, labels, **extra):
    """4 px images in which each column of `labels`, or each class, brightens one colour."""
    labels = np.asarray(labels)
    lit = np.eye(3)[labels] if labels.ndim == 1 else np.pad(labels > 0, [(0, 0), (0, 3 - labels.shape[1])])
    images = (np.random.default_rng(0).integers(50, size=(len(lit), 4, 4, 3)) + 200 * lit[:, None, None]).astype("u1")
    np.savez(path, images=images, labels=labels, **extra)
    return torch.from_numpy(images)


@pytest.fixture
def untrained(monkeypatch):
    """The attributes that would have been trained, with the images that have each and that lack it."""
    calls = []
    monkeypatch.setattr(classifiers, "_fit", lambda D, reals, sides, kimg, random, name: calls.append((name, sides)))
    return calls


def test_each_attribute_is_learnt_even_if_rare(tmp_path):
    labels = np.stack([np.arange(100) % 2, np.arange(100) < 4], 1) * 2 - 1
    images = saved(tmp_path / "set.npz", labels, label_names=["red", "green"])
    found = sf.train_classifiers(tmp_path / "set.npz", tmp_path / "out", **TINY)
    assert found == [(name, tmp_path / "out" / f"{name}.safetensors", 1.0) for name in ("red", "green")]
    logits = torch.cat([sf.load_discriminator(c.path, "cpu").logits(as_floats(images)) for c in found], 1)
    assert np.array_equal(logits.sign(), labels)


@pytest.mark.parametrize(
    ("labels", "names", "files"),
    [
        ([0, 1] * 5, ["cat", "dog"], ["dog"]),
        ([0, 1, 2] * 5, ["../up", "a: b", "café"], ["___up", "a_ b", "café"]),
        ([0, 1, 2] * 5, ["a/b", "A?b", "c"], ["0-a_b", "1-A_b", "2-c"]),
        ([0, 1, 2] * 5, None, ["class-0", "class-1", "class-2"]),
    ],
)
def test_files_are_named_after_their_attributes(tmp_path, untrained, labels, names, files):
    saved(tmp_path / "set.npz", labels, **{"label_names": names} if names else {})
    sf.train_classifiers(tmp_path / "set.npz", tmp_path / "out", **TINY)
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == files
    assert [len(side) for side in untrained[0][1]] == [4, len(labels) - 6]  # one of each side is held out


def test_a_second_call_trains_only_what_is_missing_and_never_mixes_runs(tmp_path, untrained):
    saved(data := tmp_path / "set.npz", [0, 1, 2] * 5)
    first = sf.train_classifiers(data, tmp_path, **TINY)
    first[1].path.unlink()
    assert sf.train_classifiers(data, tmp_path, **TINY) == first
    assert [name for name, _ in untrained[3:]] == ["class-1"]
    with pytest.raises(sf.InputError, match="other images or settings"):
        sf.train_classifiers(data, tmp_path, seed=1, **TINY)


def test_files_named_after_classes_that_were_since_renamed_are_refused(tmp_path, untrained):
    saved(data := tmp_path / "set.npz", [0, 1, 2] * 5, label_names=["a", "b", "c"])
    sf.train_classifiers(data, tmp_path, **TINY)
    saved(data, [0, 1, 2] * 5, label_names=["b", "c", "d"])
    with pytest.raises(sf.InputError, match=r"[abc]\.safetensors was made from other"):
        sf.train_classifiers(data, tmp_path, **TINY)
    (tmp_path / "a.safetensors").unlink()
    with pytest.raises(sf.InputError, match=r"[bc]\.safetensors was made from other"):
        sf.train_classifiers(data, tmp_path, **TINY)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 0, 0, 1], "1 of the 4 images"), ([1] * 4, "4 of the 4 images"), ([[1, 0], [-1, 1]], "only 0 and 1")],
)
def test_labels_that_cannot_be_learnt_are_refused(tmp_path, labels, message):
    saved(tmp_path / "set.npz", labels)
    with pytest.raises(sf.InputError, match=message):
        sf.train_classifiers(tmp_path / "set.npz", tmp_path / "out", **TINY)


def test_the_splits_of_a_dataset_are_not_its_classes(tmp_path):
    files = {f"{split}/{kind}/1.png": encoded(IMAGES[0]) for split in ("train", "val") for kind in ("cat", "dog")}
    with pytest.raises(sf.InputError, match="would be train, val"):
        require_labels(open_images(as_folder(tmp_path, files)))
    assert require_labels(open_images(tmp_path / "train")).tolist() == [0, 1]
