"""Segmentation statistics: which kinds of object a generator makes too little of (Bau et al., 2019)."""

from stylegan_fast.metrics.segmentation.comparison import ClassChange, Comparison, compare_tallies
from stylegan_fast.metrics.segmentation.fsd import SegmentationDistance
from stylegan_fast.metrics.segmentation.plot import plot_comparisons
from stylegan_fast.metrics.segmentation.sources import Tallier, compare_segmentations
from stylegan_fast.metrics.segmentation.tally import SegmentationTally, segmentation_statistics
from stylegan_fast.perception.segmenters import Segmenter

__all__ = [
    "ClassChange",
    "Comparison",
    "SegmentationDistance",
    "SegmentationTally",
    "Segmenter",
    "Tallier",
    "compare_segmentations",
    "compare_tallies",
    "plot_comparisons",
    "segmentation_statistics",
]
