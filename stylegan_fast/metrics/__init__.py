"""Measuring generators: ours, or any written in PyTorch."""

from stylegan_fast.metrics.evaluation import METRICS, Evaluator, evaluate, find_metric
from stylegan_fast.metrics.fid import FrechetDistance
from stylegan_fast.metrics.frechet import frechet_distance
from stylegan_fast.metrics.metric import Failure, Job, Metric, PassMetric, Result, Tally
from stylegan_fast.metrics.path_length import PathLength, path_lengths
from stylegan_fast.metrics.segmentation import (
    SegmentationDistance,
    SegmentationTally,
    Segmenter,
    compare_segmentations,
    plot_comparisons,
    segmentation_statistics,
)
from stylegan_fast.metrics.separability import Separability

__all__ = [
    "METRICS",
    "Evaluator",
    "Failure",
    "FrechetDistance",
    "Job",
    "Metric",
    "PassMetric",
    "PathLength",
    "Result",
    "SegmentationDistance",
    "SegmentationTally",
    "Segmenter",
    "Separability",
    "Tally",
    "compare_segmentations",
    "evaluate",
    "find_metric",
    "frechet_distance",
    "path_lengths",
    "plot_comparisons",
    "segmentation_statistics",
]
