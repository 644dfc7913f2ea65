"""Making many images: as a stream of batches, or as files."""

from stylegan_fast.ranks import Ranks, torchrun_ranks
from stylegan_fast.sampling.sources import StoredLatents, load_latents
from stylegan_fast.sampling.stream import sample
from stylegan_fast.sampling.writing import Report, write_samples

__all__ = ["Ranks", "Report", "StoredLatents", "load_latents", "sample", "torchrun_ranks", "write_samples"]
