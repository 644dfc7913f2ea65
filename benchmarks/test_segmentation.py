"""Tallying masks, beside one histogram for each mask."""

import pytest
import torch

from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE
from stylegan_fast.metrics import segmentation_statistics

BATCH, SIZE, CLASSES = 16, 256, 150


def one_by_one(masks, count):
    return torch.stack([100 * mask.flatten().bincount(minlength=count).double() / mask.numel() for mask in masks])


@pytest.mark.parametrize("route", ["ours", "eager"])
def test_tally(measure, route):
    regions = torch.randint(0, CLASSES, (BATCH, 8, 8), device=DEVICE)
    masks = regions.repeat_interleave(SIZE // 8, 1).repeat_interleave(SIZE // 8, 2)
    truth = 100 * torch.nn.functional.one_hot(regions, CLASSES).double().mean((1, 2))
    tally = segmentation_statistics if route == "ours" else one_by_one
    way = Route(lambda: tally(masks, CLASSES), lambda areas: (areas - truth).abs().max().item(), 1e-12, BATCH)
    measure(Case("Segmentation statistics", f"Tallying {BATCH} masks of {SIZE} px"), way)
