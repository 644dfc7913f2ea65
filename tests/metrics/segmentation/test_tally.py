import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from stylegan_fast import InputError
from stylegan_fast.metrics import SegmentationTally, segmentation_statistics
from stylegan_fast.metrics.segmentation import tally as module
from tests.support import ROOT

PINNED = ROOT / "tests/data/tallies/v1.tally.npz"


@given(
    arrays.arrays(
        st.sampled_from(["u1", ">u2", "i8", "f4"]),
        arrays.array_shapes(min_dims=3, max_dims=3),
        elements=st.integers(0, 6),
    )
)
def test_areas_are_each_class_share_of_the_pixels(masks):
    expected = 100 * (masks[..., None] == np.arange(9)).mean((1, 2))
    forms = masks, masks[:, ::-1], masks[:, None], list(masks), masks.tolist(), torch.tensor(masks.astype(np.uint8))
    for form in forms:
        np.testing.assert_allclose(segmentation_statistics(form, 9), expected, rtol=1e-14)


def test_large_sets_go_in_pieces_and_masks_may_differ_in_size(monkeypatch):
    masks = torch.randint(0, 250, (7, 5, 5), dtype=torch.uint8)
    whole = segmentation_statistics(masks, 250)
    monkeypatch.setattr(module, "_PIXELS_AT_ONCE", 60)
    assert torch.equal(segmentation_statistics(masks, 250), whole)
    assert segmentation_statistics([np.eye(2, dtype=bool), [[1]]], 2).tolist() == [[50, 50], [0, 100]]
    assert segmentation_statistics(masks[:0], 3).shape == segmentation_statistics([], 3).shape == (0, 3)


@pytest.mark.parametrize(
    ("masks", "count", "cause"),
    [
        (np.full((2, 2, 2), 3), 3, "value 3, but the classes are 0 to 2"),
        (np.full((2, 2, 2), -1), 3, "value -1"),
        (np.full((2, 2, 2), 0.5), 3, "fractions"),
        (np.full((2, 2, 2), np.nan), 3, "NaN"),
        (np.zeros((2, 4, 4, 3)), 3, "shape"),
        (np.zeros((2, 0, 4)), 3, "shape"),
        (np.zeros((2, 2, 2)), 0, "number of classes is 0"),
        (np.zeros((2, 2, 2)), 10**9, "1 to 4096"),
    ],
)
def test_bad_masks_are_refused(masks, count, cause):
    with pytest.raises(InputError, match=cause):
        segmentation_statistics(masks, count)


def test_the_first_format_still_opens_and_a_copy_is_equal(tmp_path):
    SegmentationTally.load(PINNED).save(tmp_path / "copy")
    for tally in map(SegmentationTally.load, (PINNED, tmp_path / "copy")):
        assert tally.areas.tolist() == [[25, 75, 0], [10, 20, 70]]
        assert tally.names == ("none", "sky", "café")
        assert tally.segmenter == {"name": "rule", "fingerprint": "0123", "size": 256, "classes": 3}
    with pytest.raises(InputError, match="already exists"):
        tally.save(tmp_path / "copy")


def test_the_authors_shares_become_percent_without_their_empty_rows(tmp_path):
    shares = np.zeros((5, 336))
    shares[:3] = np.random.default_rng(0).dirichlet(np.ones(336), 3).astype(np.float32)
    np.save(tmp_path / "shares.npy", shares)
    with pytest.warns(UserWarning, match="2 rows of zeros"):
        tally = SegmentationTally.load(tmp_path / "shares.npy")
    assert np.array_equal(tally.areas, 100 * shares[:3])
    assert tally.names[:2] == ("none", "1")
    np.save(tmp_path / "percent.npy", tally.areas)
    assert np.array_equal(SegmentationTally.load(tmp_path / "percent.npy").areas, tally.areas)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: np.savez(file, tally=json.dumps({"version": 2})), "version 2.*upgrade"),
        (lambda file: file.write(PINNED.read_bytes()[:200]), "damaged"),
        (lambda file: np.save(file, np.array([[{}]])), "not a tally"),
        (lambda file: np.save(file, np.full((3, 4), 64)), "add up to 100"),
        (lambda file: np.save(file, np.full((3, 4), np.nan)), "add up to 100"),
    ],
)
def test_a_bad_file_is_named(tmp_path, write, cause):
    with (tmp_path / "bad").open("wb") as file:
        write(file)
    with pytest.raises(InputError, match=f"bad: .*{cause}"):
        SegmentationTally.load(tmp_path / "bad")


@pytest.mark.gpu
def test_tallying_stays_on_the_gpu():
    masks = torch.randint(0, 150, (9, 64, 64))
    areas = segmentation_statistics(masks.cuda(), 150)
    assert areas.is_cuda
    torch.testing.assert_close(areas.cpu(), segmentation_statistics(masks, 150))
