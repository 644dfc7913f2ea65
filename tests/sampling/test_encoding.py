import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.sampling.encoding import write_jpeg, write_png
from tests.sampling.images import read_image, sampled


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4)), fill=st.nothing()))
def test_png_is_lossless_and_its_checksums_hold(image):
    write_png(image, file := io.BytesIO())
    assert np.array_equal(read_image(file), image)
    Image.open(file).verify()


def test_png_of_a_trained_model_is_about_as_small_as_pillows():
    image = np.vstack(sampled(sf.load_generator("demo", device="cpu"), "0-7"))
    write_png(image, ours := io.BytesIO())
    Image.fromarray(image).save(pillows := io.BytesIO(), "PNG")
    assert ours.tell() < 1.5 * pillows.tell()


def test_a_jpeg_cut_short_by_a_full_disk_is_an_error(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (tmp_path / "cut.jpg").open("w+b") as file, pytest.raises(OSError):  # noqa: PT011, PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        try:
            write_jpeg(np.zeros((16, 16, 3), np.uint8), file, 95)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
