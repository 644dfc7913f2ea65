"""Image sets: one reader for every command that takes images."""

from stylegan_fast.data.image_set import ImageSet, refuse_overlap, skipped_counts
from stylegan_fast.data.sources import ImageSource, open_images

__all__ = ["ImageSet", "ImageSource", "open_images", "refuse_overlap", "skipped_counts"]
