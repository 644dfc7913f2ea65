"""Segmenters for tests: small random models in transformers' own format, and a rule on colours."""

import pytest
import torch

LABELS = dict(enumerate(["wall", "sky", "tree", "person, individual", "car"]))
COLOUR_CLASSES = ["dark", "light", "green"]


def by_colour(images):
    red, green, blue = images.unbind(1)
    return torch.where(green - torch.maximum(red, blue) > 0.5, 2, (images.mean(1) > 0).long())


def save_model(folder, kind="upernet", seed=0):
    hf = pytest.importorskip("transformers")
    pytest.importorskip("torchvision")
    torch.manual_seed(seed)
    named = {"id2label": LABELS, "initializer_range": 0.3}
    stages = {"depths": [1] * 4, "hidden_sizes": [8] * 4}
    processor = hf.SegformerImageProcessor(size={"height": 64, "width": 64}, image_mean=[0.4, 0.5, 0.6])
    backbone = hf.ConvNextConfig(**stages, out_indices=[1, 2, 3, 4], initializer_range=0.3)
    if kind == "upernet":
        config = hf.UperNetConfig(
            backbone_config=backbone, hidden_size=8, auxiliary_channels=8, auxiliary_in_channels=8, **named
        )
        model = hf.UperNetForSemanticSegmentation(config)
    elif kind == "segformer":
        config = hf.SegformerConfig(**stages, num_attention_heads=[1] * 4, decoder_hidden_size=8, **named)
        model = hf.SegformerForSemanticSegmentation(config)
    elif kind == "mobilenet":
        model = hf.MobileNetV2ForSemanticSegmentation(
            hf.MobileNetV2Config(depth_multiplier=0.1, output_stride=8, **named)
        )
        processor = hf.MobileNetV2ImageProcessor(size={"shortest_edge": 80}, crop_size={"height": 64, "width": 64})
    else:
        widths = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32)
        small = {"encoder_layers": 1, "decoder_layers": 2, "encoder_feedforward_dim": 8, "num_queries": 6}
        config = hf.Mask2FormerConfig(backbone_config=backbone, **widths, **small, id2label=LABELS, init_std=0.3)
        model = hf.Mask2FormerForUniversalSegmentation(config)
        for name, weight in model.named_parameters():
            if "class_predictor" in name or "mask_embedder" in name or "queries" in name:
                torch.nn.init.normal_(weight, std=10 if "queries" in name else 0.3)  # or all queries would be alike
        processor = hf.Mask2FormerImageProcessor(size={"height": 64, "width": 64})
    # Batch norms get real statistics, or one class would win everywhere.
    for module in model.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        model(torch.nn.functional.interpolate(torch.randn(4, 3, 4, 4), 64, mode="bilinear"))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
