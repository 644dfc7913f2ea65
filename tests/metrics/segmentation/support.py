"""What the authors' code computed from synthetic masks."""

import json

import numpy as np

from stylegan_fast.metrics import SegmentationTally, segmentation_statistics
from tests.support import GOLDEN

EXPECTED = json.loads((GOLDEN / "fsd/expected.json").read_text())
MASKS = dict(np.load(GOLDEN / "fsd/masks.npz"))
SIDES = ("real", "generated")


def golden_tallies(case="dropped_classes"):
    count = EXPECTED[case]["num_classes"]
    names = ["none", *map(str, range(1, count))]
    return [SegmentationTally(segmentation_statistics(MASKS[f"{case}_{side}"], count), names) for side in SIDES]
