"""Measuring generators: ours, or any written in PyTorch."""

from stylegan_fast.metrics.evaluation import METRICS, evaluate, find_metric
from stylegan_fast.metrics.metric import Job, Metric, Result
from stylegan_fast.metrics.path_length import PathLength, path_lengths

__all__ = ["METRICS", "Job", "Metric", "PathLength", "Result", "evaluate", "find_metric", "path_lengths"]
