"""StyleGAN's ops. Each has one public function, one PyTorch reference, and the kernels that beat it."""

from stylegan_kernels.backends import BackendError, backend_problems, best_backend, use_backend
from stylegan_kernels.deferred import RISK_LIMIT, Deferred, Secant
from stylegan_kernels.distance.op import feature_distance
from stylegan_kernels.distance_gradient.op import feature_gradient
from stylegan_kernels.down.op import downsample_layer
from stylegan_kernels.from_rgb.op import from_rgb
from stylegan_kernels.layer.op import synthesis_layer
from stylegan_kernels.layer.options import LayerOptions
from stylegan_kernels.layer_gradient.call import Scaled
from stylegan_kernels.layer_gradient.op import layer_gradient
from stylegan_kernels.linear.op import grouped_linear
from stylegan_kernels.noise.op import seeded_noise, seeded_noises
from stylegan_kernels.rgb.op import to_rgb
from stylegan_kernels.rgb.reference import to_uint8
from stylegan_kernels.weight_gradient.op import weight_gradient
from stylegan_kernels.weights import Weight

__all__ = [
    "RISK_LIMIT",
    "BackendError",
    "Deferred",
    "LayerOptions",
    "Scaled",
    "Secant",
    "Weight",
    "backend_problems",
    "best_backend",
    "downsample_layer",
    "feature_distance",
    "feature_gradient",
    "from_rgb",
    "grouped_linear",
    "layer_gradient",
    "seeded_noise",
    "seeded_noises",
    "synthesis_layer",
    "to_rgb",
    "to_uint8",
    "use_backend",
    "weight_gradient",
]
