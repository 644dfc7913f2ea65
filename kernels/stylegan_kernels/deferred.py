"""An activation whose normalisation is left to the op that reads it."""

from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_kernels.secant import normalised

PIXEL_NORM_EPSILON = 1e-8

# Rounding to float16 gives the image a relative error of about 3.3e-4 * sqrt(risk). Beyond this limit that
# could pass 3e-3, so the sample must be redone more precisely.
RISK_LIMIT = 80.0

# What a leaky ReLU and an instance norm multiply an earlier error's variance by: the norm removes the mean that the
# ReLU made out of the signal, and none of the error.
RISK_GROWTH = 1.2

# Below this magnitude, float16's subnormal steps (in the values, and in weights small enough to make them)
# outweigh its relative rounding.
UNDERFLOW_FLOOR = 2.0**-8


def wide_dtype(storage: torch.dtype) -> torch.dtype:
    """The type in which values stored as `storage` are computed."""
    return torch.float64 if storage == torch.float64 else torch.float32


class Secant(NamedTuple):
    """A second point near a `Deferred`: each of that one's tensors, plus `step` times its slope here."""

    step: Tensor  # [N], positive. For float16, choose it so that slopes are about as large as values.
    raw: Tensor
    affine: Tensor | None = None  # given exactly when the `Deferred` has one


class Deferred(NamedTuple):
    """Stands for `raw * scale + shift`, where `raw` is first normalised over channels if `pixel_norm`."""

    raw: Tensor  # [N, C, H, W], channels-last
    affine: Tensor | None = None  # [N, 2, C]: scale, shift
    pixel_norm: bool = False
    risks: Tensor | None = None  # [N, parts], whose sum is `risk()`
    secant: Secant | None = None
    norm: Tensor | None = None  # [N, 2, C]: an instance norm's mean and inverse deviation, kept for the gradient

    @property
    def is_bare(self) -> bool:
        """Whether `raw` is the real activation."""
        return self.affine is None and not self.pixel_norm

    def activation(self, gain: float = 1.0) -> Tensor:
        """The real activation times `gain`, as a new tensor of at least float32."""
        x = self.raw.to(wide_dtype(self.raw.dtype))
        if self.affine is None:
            return x * (inverse_length(x) * gain if self.pixel_norm else gain)
        if self.pixel_norm:
            x = pixel_norm(x)
        scale, shift = (self.affine.to(x.dtype) * gain)[..., None, None].unbind(1)
        return torch.addcmul(shift, x, scale)

    def pair(self, gain: float = 1.0) -> list[Tensor]:
        """`activation(gain)` and its secant slope."""
        assert self.secant is not None
        wide = wide_dtype(self.raw.dtype)
        x, step = (self.raw.to(wide), self.secant.raw.to(wide)), self.secant.step.to(wide)[:, None, None, None]
        if self.pixel_norm:
            x = normalised(x, step, PIXEL_NORM_EPSILON)
        if self.affine is None or self.secant.affine is None:
            return [x[0] * gain, x[1] * gain]
        scale, shift = (self.affine.to(wide) * gain)[..., None, None].unbind(1)
        scale_slope, shift_slope = (self.secant.affine.to(wide) * gain)[..., None, None].unbind(1)
        slope = torch.addcmul(shift_slope, x[0], scale_slope).addcmul_(x[1], scale + step * scale_slope)
        return [torch.addcmul(shift, x[0], scale), slope]

    def activations(self, gain: float = 1.0) -> list[Tensor]:
        """`activation(gain)` and, if there is a secant, its slope."""
        return [self.activation(gain)] if self.secant is None else self.pair(gain)

    def times(self, factors: Tensor) -> "Deferred":
        """Each sample multiplied by one of `factors` [N], with no pass over the map."""
        affine = self.affine
        if affine is None:
            ones = factors.new_ones(self.raw.shape[:2])
            affine = torch.stack([ones, torch.zeros_like(ones)], 1)
        return Deferred(self.raw, affine * factors[:, None, None], self.pixel_norm)

    def rows(self, index: slice | Tensor) -> "Deferred":
        """Some samples of the batch."""
        affine, risks, norm = (None if t is None else t[index] for t in (self.affine, self.risks, self.norm))
        secant = self.secant
        if secant is not None:
            secant = Secant(
                secant.step[index], secant.raw[index], None if secant.affine is None else secant.affine[index]
            )
        return Deferred(self.raw[index], affine, self.pixel_norm, risks, secant, norm)

    def window(self, rows: slice, columns: slice | None = None) -> "Deferred":
        """Some pixels of each sample."""
        columns = slice(None) if columns is None else columns  # torch 2.11 cannot compile a slice as a default
        secant = None if self.secant is None else self.secant._replace(raw=self.secant.raw[:, :, rows, columns])
        return self._replace(raw=self.raw[:, :, rows, columns], secant=secant)

    def risk(self) -> Tensor:
        """[N]: how much float16 rounding the layers so far have amplified. Not finite after an overflow."""
        if self.risks is None:
            return torch.zeros(self.raw.shape[0], dtype=torch.float32, device=self.raw.device)
        return self.risks.sum(1)


def pixel_norm(x: Tensor) -> Tensor:
    """Scales each vector along axis 1 to a mean square of one."""
    return x * inverse_length(x)


def inverse_length(x: Tensor) -> Tensor:
    mean_square = torch.linalg.vector_norm(x, dim=1, keepdim=True).square() / x.shape[1]
    return torch.rsqrt(mean_square + PIXEL_NORM_EPSILON)


def as_deferred(x: Deferred | Tensor) -> Deferred:
    return x if isinstance(x, Deferred) else Deferred(x)
