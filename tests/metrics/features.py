"""Small stand-ins for the metrics' networks, in the real formats."""

import dataclasses
import functools
import tempfile

import numpy as np
import pytest
import torch

from stylegan_fast.checkpoints.download import CACHE_VARIABLE
from stylegan_fast.metrics import PassMetric, Result, Tally
from stylegan_fast.metrics.frechet import Moments

_FOLDER = tempfile.TemporaryDirectory()
REAL = np.random.RandomState(0).randint(0, 256, (40, 16, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@functools.cache
def tiny_dinov2(seed=0):
    """A folder as `save_pretrained` writes it, of a model with 8 features."""
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=42, initializer_range=0.3
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(folder := f"{_FOLDER.name}/dinov2-{seed}")
    return folder


@functools.cache
def random_inception():
    """torch-fidelity's own network with random weights, and a file of them."""
    module = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    with torch.random.fork_rng([]), pytest.MonkeyPatch.context() as patch:
        torch.manual_seed(0)
        patch.setattr(module, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(module.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = module.FeatureExtractorInceptionV3("inception", ["2048"])
        for name, tensor in network.state_dict().items():
            if name.endswith("conv.weight"):
                tensor *= 6**0.5  # He's scale, which keeps the image's mark on the features
            elif name.endswith(("bn.weight", "running_var")):
                tensor.uniform_(0.7, 1.3)
            elif name.endswith(("bn.bias", "running_mean")):
                tensor.normal_(0, 0.1)
    torch.save(network.state_dict(), path := f"{_FOLDER.name}/inception.pth", _use_new_zipfile_serialization=False)
    return network, path


@dataclasses.dataclass(frozen=True)
class Probe(PassMetric):
    """Its value is the variance of z. It keeps each sample's z, w and pixels, and can fail at a sample."""

    name: str = "probe"
    floats: bool = False
    fails_at: int | None = None

    def start(self, bench, subject):
        return ProbeTally(self, subject)


class ProbeTally(Tally):
    def __init__(self, metric, subject):
        self.metric, self.wants_floats, self.moments = (
            metric,
            metric.floats,
            Moments(subject.z_dim, torch.device("cpu")),
        )
        self.rows = torch.zeros(metric.samples, subject.z_dim + subject.w_dim + np.prod(subject.shape))

    def add(self, samples):
        numbers = range(samples.first, samples.first + len(samples.pixels))
        if self.metric.fails_at in numbers:
            raise RuntimeError("the probe broke")
        images = samples.images if self.wants_floats else samples.pixels
        self.rows[numbers.start : numbers.stop] += torch.cat([samples.z, samples.w, images.flatten(1)], 1).cpu()
        self.moments.add(samples.z)

    def finish(self, metric, ranks):
        spread = float(self.moments.gaussian(ranks=ranks).covariance.trace())
        return Result(metric.name, spread, None, {}, values=ranks.add_up(self.rows).numpy())
