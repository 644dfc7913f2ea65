"""Two real processes share the search for unreadable images."""

import json

from PIL import Image

from stylegan_fast.data import open_images
from tests.sampling.test_ranks import run_two_ranks

RANK = """
import json, sys
from stylegan_fast.data import ImageSet, open_images
from stylegan_fast.ranks import torchrun_ranks

decoded, decode = [], ImageSet._pixels
ImageSet._pixels = lambda self, index, *rest: decoded.append(index) or decode(self, index, *rest)
with torchrun_ranks() as ranks:
    images = open_images(sys.argv[1], skip_unreadable=True, ranks=ranks)
print(json.dumps([sorted(decoded), images.skipped, images.fingerprint()]))
"""


def test_each_image_is_checked_by_one_rank_and_all_get_the_same_set(tmp_path):
    for number in range(5):
        Image.new("RGB", (4, 4), number).save(tmp_path / f"{number}.png")
    for number in (1, 2):
        (tmp_path / f"{number}.png").write_bytes(b"damaged")
    alone, results = open_images(tmp_path, skip_unreadable=True), run_two_ranks(RANK, str(tmp_path))
    for (output, *_), share in zip(results, ([0, 2, 4], [1, 3]), strict=True):
        assert json.loads(output) == [share, alone.skipped, alone.fingerprint()]
    assert ["Skipped 2 of 5" in errors for _, errors, _ in results] == [True, False]
