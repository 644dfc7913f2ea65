"""The speeds that the project aims for. These are goals: the docs set the measurements beside them."""

from typing import NamedTuple


class Target(NamedTuple):
    device_type: str
    table: str
    case: str
    baselines: tuple[str, ...]  # the slowest of these is the one to beat
    ratio: float
    memory: bool = False  # the ratio is of peak memory, not of time


_GPU_SAMPLE, _CPU_SAMPLE = "`sample`, StyleGAN 1024 px", "`sample`, StyleGAN 256 px"

TARGETS = [
    Target("cuda", "Generators", "StyleGAN 1024 px, batch 32", ("eager",), 10),
    Target("cuda", "Generators", "StyleGAN 1024 px, batch 32", ("compiled",), 2),
    Target("cuda", "Generators", "StyleGAN 1024 px, batch 32", ("eager",), 3, memory=True),
    Target("cuda", "Generators", "StyleGAN 256 px, batch 128", ("eager",), 5),
    Target("cuda", "Generators", "StyleGAN 256 px, batch 128", ("compiled",), 1.5),
    Target("cuda", "Generators", "StyleGAN 1024 px, batch 1", ("eager",), 8),
    Target("cuda", "Generators", "StyleGAN 1024 px, batch 1", ("compiled",), 1.5),
    Target("cuda", "Generators", "Progressive GAN 1024 px, batch 32", ("eager",), 5),
    Target("cuda", "Discriminators", "StyleGAN 1024 px, batch 32", ("eager",), 4),
    Target("cuda", "Discriminators", "StyleGAN 1024 px, batch 32", ("compiled",), 1.3),
    Target("cuda", "LPIPS", "256 px, batch 32, forward", ("eager",), 3),
    Target("cuda", "LPIPS", "256 px, batch 32, forward", ("compiled",), 1.2),
    Target("cuda", "LPIPS", "256 px, batch 32, forward and backward", ("eager",), 3),
    Target("cuda", "LPIPS", "256 px, batch 32, forward and backward", ("compiled",), 1.2),
    Target("cuda", "`feature_distance`, batch 32", "256 px, 64 channels", ("copy",), 0.7),
    Target("cuda", "Path length", "StyleGAN 1024 px, `ppl_wend`", ("eager",), 15),
    Target("cuda", "Path length", "StyleGAN 1024 px, `ppl_wend`", ("compiled",), 8),
    Target("cuda", "FID", "StyleGAN 1024 px, `fid50k`", ("eager",), 5),
    Target("cuda", "Training", "StyleGAN 256 px, batch 8", ("eager",), 2),
    Target("cuda", "Inversion steps", "StyleGAN 1024 px, batch 8, `layerwise`", ("eager",), 5),
    Target("cuda", "Inversion steps", "StyleGAN 1024 px, batch 8, `layerwise`", ("compiled",), 1.5),
    Target("cuda", "Inversion steps", "StyleGAN 256 px, batch 32, `layerwise`", ("eager",), 3),
    Target("cuda", "Inversion steps", "StyleGAN 256 px, batch 32, `layerwise`", ("compiled",), 1.5),
    Target("cuda", "Sweep of two metrics", "StyleGAN 1024 px", ("loop",), 1.2),
    Target("cuda", _GPU_SAMPLE, "To .npy", ("model", "disk"), 0.7),
    Target("cuda", _GPU_SAMPLE, "To .png", ("eager",), 10),
    Target("cuda", _GPU_SAMPLE, "To .jpg", ("eager",), 10),
    Target("cpu", "Generators", "StyleGAN 1024 px, batch 1", ("eager",), 2.5),
    Target("cpu", "Generators", "StyleGAN 256 px, batch 4", ("eager",), 1.5),
    Target("cpu", "Generators", "Progressive GAN 1024 px, batch 1", ("eager",), 1),
    Target("cpu", "Discriminators", "StyleGAN 1024 px, batch 1", ("eager",), 1),
    Target("cpu", "LPIPS", "256 px, batch 2, forward", ("eager",), 1),
    Target("cpu", "LPIPS", "256 px, batch 2, forward and backward", ("eager",), 1),
    Target("cpu", "Path length", "StyleGAN 1024 px, `ppl_wend`", ("eager",), 1.5),
    Target("cpu", "Inversion steps", "StyleGAN 256 px, batch 1, `layerwise`", ("eager",), 1),
    Target("cpu", "Sweep of two metrics", "Small StyleGAN 64 px", ("loop",), 1.2),
    Target("cpu", _CPU_SAMPLE, "To .npy", ("model", "disk"), 0.7),
]
