"""Segmenting and tallying with the default's architecture, beside transformers' documented usage and NumPy."""

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU
from stylegan_fast.metrics import Segmenter, segmentation_statistics

BATCH, INPUT = (16, 512) if GPU else (1, 128)
SIZE, CLASSES = 256, 150
TOLERANCE = 0.02  # of the area, which may change class where random logits nearly tie


@pytest.fixture(scope="module")
def upernet(tmp_path_factory):
    """(the folder, the plain way, the images)"""
    hf, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("upernet")
    torch.manual_seed(0)
    backbone = hf.ConvNextConfig(hidden_sizes=[96, 192, 384, 768], out_indices=[1, 2, 3, 4])
    config = hf.UperNetConfig(backbone_config=backbone, num_labels=CLASSES)
    model = hf.UperNetForSemanticSegmentation(config).eval().to(DEVICE)
    processor = hf.SegformerImageProcessor(size={"height": INPUT, "width": INPUT})
    for part in (model, processor):
        part.save_pretrained(folder)
    images = np.random.default_rng(0).integers(0, 256, (BATCH, 8, 8, 3), np.uint8).repeat(32, 1).repeat(32, 2)

    def plain():
        outputs = model(**processor(list(map(Image.fromarray, images)), return_tensors="pt").to(DEVICE))
        masks = processor.post_process_semantic_segmentation(outputs, [(SIZE, SIZE)] * BATCH)
        return 100 * np.stack([np.bincount(mask.cpu().ravel(), minlength=CLASSES) for mask in masks]) / SIZE**2

    return folder, plain, images


@pytest.mark.parametrize("route", ["ours", "eager"])
def test_segmenting(measure, upernet, route):
    folder, plain, images = upernet
    segmenter, truth = Segmenter(folder, device=DEVICE), plain()

    def ours():
        return segmentation_statistics(segmenter(images), CLASSES).cpu().numpy()

    def error(areas):
        return float(np.abs(areas - truth).sum(1).max() / 200)

    case = Case("Segmentation statistics", f"UPerNet at {INPUT} px, batch {BATCH}")
    measure(case, Route(ours if route == "ours" else plain, error, TOLERANCE, BATCH))
