"""LPIPS in plain PyTorch, as the public package computes it: the baseline and, in float64, the truth."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylegan_fast.perception.lpips import LPIPS
from stylegan_fast.perception.vgg_weights import STAGES


class PlainLpips(nn.Module):
    """Has a frozen copy of the weights of `model`, on the same device."""

    def __init__(self, model: LPIPS) -> None:
        super().__init__()
        self.stages, layers = nn.ModuleList(), zip(model.kernels, model.biases, strict=True)
        for index, (_, places) in enumerate(STAGES):
            stage = nn.Sequential(*[nn.MaxPool2d(2)] if index else [])
            for _ in places:
                kernel, bias = next(layers)
                conv = nn.Conv2d(kernel.shape[1], kernel.shape[0], 3, padding=1, device="meta")
                conv.weight, conv.bias = _copied(kernel), _copied(bias)
                stage.extend([conv, nn.ReLU(inplace=True)])
            self.stages.append(stage)
        self.linear = nn.ParameterList([_copied(weight.view(1, -1, 1, 1)) for weight in model.channel_weights])
        self.shift, self.scale = _copied(model.shift), _copied(model.scale)

    def maps(self, a: Tensor, b: Tensor) -> list[Tensor]:
        """Each stage's distances [N, 1, h, w]. Float16 features are compared in float32, where their squares fit."""
        a, b = ((images.to(self.shift.dtype) - self.shift) / self.scale for images in (a, b))
        maps = []
        for stage, weight in zip(self.stages, self.linear, strict=True):
            a, b = stage(a), stage(b)
            squares = (unit_vectors(a) - unit_vectors(b)).square()
            maps.append(F.conv2d(squares, weight) if squares.dtype == a.dtype else (squares * weight).sum(1, True))
        return maps

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """[N, 1, 1, 1]"""
        return torch.stack([distances.mean((2, 3), keepdim=True) for distances in self.maps(a, b)]).sum(0)


def unit_vectors(x: Tensor) -> Tensor:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x / (x.square().sum(1, keepdim=True).sqrt() + 1e-10)


def _copied(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().clone(memory_format=torch.contiguous_format), requires_grad=False)
