"""Runs layers fused: picks the precision, replays graphs, and redoes in float32 what float16 could not hold."""

import warnings

import torch
from torch import Tensor

from stylegan_fast.errors import InputError, NonFiniteImageError
from stylegan_fast.models.fusion import Inputs, Part, Run, fuse
from stylegan_fast.models.graphs import GraphCache, is_capturing
from stylegan_kernels import RISK_LIMIT, best_backend
from stylegan_kernels.backends import wants_gradient

PRECISIONS = ("auto", "float16", "float32")

# A graph keeps its outputs, so a batch whose results are larger than this goes through it in slices.
OUTPUT_BUDGET = 2**27
MAX_SLICE = 4096


class Executor:
    """Shared by a synthesis network and its layers."""

    def __init__(self, precision: str = "auto") -> None:
        self.precision = precision
        self.graphs = GraphCache()
        self.redone = 0  # samples that float16 could not hold

    @property
    def precision(self) -> str:
        return self._precision

    @precision.setter
    def precision(self, precision: str) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision is {precision!r}; choose {', '.join(PRECISIONS)}")
        self._precision = precision

    def __call__(self, run: Run, inputs: Inputs, force_fp32: bool = False) -> Tensor:
        """The run's images, or with no toRGB its real activation, in the type of `inputs.ws`."""
        weights, wide = run.weights(), inputs.ws.dtype
        if wants_gradient([*inputs.tensors(), *(weight.stored for weight in weights)]) or torch.jit.is_tracing():
            result, risk = fuse(run, inputs, wide, split=False)[0]
            return require_finite(result, risk) if run.uint8 else result
        dtype = torch.float16 if not force_fp32 and self._uses_half(inputs.ws) else wide
        result, risk = self._in_slices(run, inputs, dtype)
        if dtype == torch.float16 and not risk.max().item() <= RISK_LIMIT:
            rows = (~(risk <= RISK_LIMIT)).nonzero()[:, 0]
            result[rows], risk[rows] = _join(fuse(run, inputs.rows(rows), wide))
            self._count_redone(len(rows), len(risk))
        elif dtype == torch.float16:
            return result
        return require_finite(result, risk) if run.uint8 else result

    def _uses_half(self, ws: Tensor) -> bool:
        # The guard reads its flags on the host, which cannot happen inside a caller's graph.
        if self.precision == "float32" or ws.dtype == torch.float64 or ws.shape[0] == 0 or is_capturing(ws.device):
            return False
        return self.precision == "float16" or (ws.is_cuda and best_backend(ws.device) != "reference")

    def _in_slices(self, run: Run, inputs: Inputs, dtype: torch.dtype) -> Part:
        batch, last = inputs.ws.shape[0], run.steps[-1]
        channels = last.channels if run.rgb_weight is None else run.rgb_weight.view.shape[0]
        most = min(MAX_SLICE, 1 << (max(1, OUTPUT_BUDGET // (channels * last.resolution**2)).bit_length() - 1))
        if batch <= most:
            return self._replayed(run, inputs, dtype)
        whole: Part | None = None
        for first in range(0, batch, most):
            rows = slice(first, first + most)
            result, risk = self._replayed(run, inputs.rows(rows), dtype)
            whole = whole or (result.new_empty(batch, *result.shape[1:]), risk.new_empty(batch))
            whole[0][rows], whole[1][rows] = result, risk
        assert whole is not None
        return whole

    def _replayed(self, run: Run, inputs: Inputs, dtype: torch.dtype) -> Part:
        settings = (tuple([step[:5] for step in run.steps]), run.uint8, inputs.noise.stored, dtype)
        with self.graphs.call(
            lambda tensors: fuse(run, inputs.with_tensors(tensors), dtype), inputs.tensors(), run.weights(), settings
        ) as parts:
            return _join(parts)

    def _count_redone(self, redone: int, batch: int) -> None:
        if not self.redone and 2 * redone > batch:
            warnings.warn(
                "stylegan-fast: float16 could not hold most of a batch, which was redone in float32. The images "
                "are right; if this is usual for the model, precision='float32' is faster.",
                stacklevel=2,
            )
        self.redone += redone


def require_finite(images: Tensor, risk: Tensor) -> Tensor:
    """Bytes cannot show NaN: it would be saved as black."""
    if not is_capturing(risk.device) and not risk.isfinite().all():
        row = int((~risk.isfinite()).nonzero()[0])
        raise NonFiniteImageError(
            f"image {row} of the batch is not finite in float32: check its latent and the weights"
        )
    return images


def _join(parts: list[Part]) -> Part:
    """Always copies, so that no later replay can overwrite the result."""
    return torch.cat([result for result, _ in parts]), torch.cat([risk for _, risk in parts])
