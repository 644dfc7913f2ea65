"""The end of the references of layers that have no noise, norm or style."""

import torch.nn.functional as F
from torch import Tensor

from stylegan_kernels.deferred import Deferred
from stylegan_kernels.layer import reference
from stylegan_kernels.layer.options import LayerCall


def activate(y: Tensor, call: LayerCall) -> Deferred:
    """The bias and the leaky ReLU, in place on the convolution's result `y`."""
    if call.guarded:  # a synthesis layer with no weight also rounds, and judges the rounding
        return reference.run(call._replace(x=Deferred(y, risks=call.x.risks), weight=None))
    if call.bias is not None:
        y.add_(call.bias.effective(y.dtype).reshape(-1, 1, 1))
    return Deferred(F.leaky_relu_(y, call.options.slope).to(call.dtype), risks=call.x.risks)
