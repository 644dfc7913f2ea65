"""The architectures that are timed, as `GeneratorConfig` fields."""

from stylegan_fast.models.config import paper_widths

PROGRESSIVE = {
    "mapping_widths": (),
    "const_input": False,
    "styles": False,
    "noise": False,
    "blur": False,
    "pixel_norm": True,
    "instance_norm": False,
}
MODELS = {
    **{f"StyleGAN {size} px": {"widths": paper_widths(size)} for size in (32, 256, 512, 1024)},
    **{f"Progressive GAN {size} px": {"widths": paper_widths(size), **PROGRESSIVE} for size in (256, 1024)},
    "Narrow StyleGAN 1024 px": {"widths": (128, 128, 64, 64, 32, 32, 16, 16, 8)},
    "Narrow StyleGAN 32 px": {"widths": (64, 64, 32, 32)},
    "Tiny StyleGAN 16 px": {"widths": (16, 16, 8)},
    "Small StyleGAN 64 px": {"widths": (128, 128, 128, 64, 32)},
    "Grey StyleGAN 128 px, odd widths": {"widths": (200, 150, 100, 75, 50, 21), "img_channels": 1},
}
# As `DiscriminatorConfig` fields.
DISCRIMINATORS = {
    **{name: MODELS[name] for name in ("StyleGAN 256 px", "StyleGAN 1024 px", "Grey StyleGAN 128 px, odd widths")},
    "Narrow StyleGAN 32 px": MODELS["Narrow StyleGAN 32 px"],
    "Progressive GAN 256 px, unfused": {"widths": paper_widths(256), "blur": False, "pool_last": True},
}
