"""Runs plans: picks the precision, replays graphs, and redoes more precisely what float16 could not hold."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stylegan_fast.errors import NonFiniteImageError, require_choice
from stylegan_fast.models.backward import can_walk
from stylegan_fast.models.graphs import GraphCache, GraphOwner
from stylegan_fast.models.guard import collected_risks, left_to_caller
from stylegan_fast.models.plan import HALF, SPLIT, Arithmetic, Batch, Part, Plan, activation_budget
from stylegan_fast.models.rehearsal import rehearse_once
from stylegan_fast.models.taped import run_taped
from stylegan_kernels import RISK_LIMIT, Weight, best_backend
from stylegan_kernels.backends import is_capturing, is_transformed, wants_gradient
from stylegan_kernels.library import register

PRECISIONS = ("auto", "float16", "float32")

# A graph keeps its inputs and outputs, so a batch with more values than this in either goes through it in slices.
OUTPUT_BUDGET = 2**27
MAX_SLICE = 4096

_LADDER = HALF, SPLIT, Arithmetic(torch.float32)


class Executor:
    """Shared by a network and its layers."""

    def __init__(self, precision: str = "auto") -> None:
        self.precision = precision
        self.graphs = GraphCache()
        self.redone = 0  # samples that float16 could not hold

    @property
    def precision(self) -> str:
        return self._precision

    @precision.setter
    def precision(self, precision: str) -> None:
        require_choice("precision", precision, PRECISIONS)
        self._precision = precision

    def __call__(self, plan: Plan, inputs: Batch, force_fp32: bool = False) -> Tensor:
        """The plan's result: bytes, or of the type of `inputs.lead`."""
        weights = plan.weights()
        if wants_gradient([*inputs.tensors(), *[weight.stored for weight in weights]]) or torch.jit.is_tracing():
            if _can_tape(plan, inputs):
                return self._taped(plan, inputs, _LADDER[0 if self._uses_half(inputs.lead, force_fp32) else -1 :])
            return _by_reference(plan, inputs)
        if torch.compiler.is_compiling():
            return _execute_op("float32" if force_fp32 else self.precision, plan, inputs)[0]
        arithmetic = HALF if self._uses_half(inputs.lead, force_fp32) else Arithmetic(inputs.lead.dtype)
        result, risk = self._in_slices(plan, weights, inputs, arithmetic)
        if arithmetic == HALF:
            if _passes(risk):
                return result
            self._redo(plan, inputs, result, risk)
        return require_finite(result, risk) if plan.uint8 else result

    def _uses_half(self, lead: Tensor, force_fp32: bool) -> bool:
        if force_fp32 or self.precision == "float32" or lead.dtype == torch.float64 or not len(lead):
            return False
        if is_capturing(lead.device) and collected_risks() is None:  # nobody could read the guard's flags
            return False
        return self.precision == "float16" or (lead.is_cuda and best_backend(lead.device) != "reference")

    def _taped(self, plan: Any, inputs: Batch, ladder: Sequence[Arithmetic]) -> Tensor:
        """Each sample in the first arithmetic that holds it."""
        links, x = plan.chain(inputs, ladder[0])
        if not can_walk(links):
            return _by_reference(plan, inputs)
        result, risk = run_taped(links, x, ladder[0], self.graphs)
        if len(ladder) == 1 or _passes(risk):
            return result
        del result  # even with no gradient, one overflowed sample would put NaN into the weights'
        safe, risky = (mask.nonzero()[:, 0] for mask in (risk <= RISK_LIMIT, ~(risk <= RISK_LIMIT)))
        if ladder[0] == HALF:
            self._count_redone(len(risky), len(risk))
        groups = [(safe, ladder[:1]), (risky, ladder[1:])]
        parts = [self._taped(plan, inputs.rows(rows), rungs) for rows, rungs in groups if len(rows)]
        return torch.cat(parts)[torch.cat([safe, risky]).argsort()]

    def _redo(self, plan: Plan, inputs: Batch, result: Tensor, risk: Tensor) -> None:
        """Split products mend a lack of precision and stay on tensor cores. Only float32 mends an overflow."""
        self._count_redone(int((~(risk <= RISK_LIMIT)).sum()), len(risk))
        for arithmetic in _LADDER[1:]:
            if len(rows := (~(risk <= RISK_LIMIT)).nonzero()[:, 0]):
                parts = plan.compute(inputs.rows(rows), arithmetic, activation_budget(risk.device))
                result[rows], risk[rows] = _join(parts)

    def _in_slices(self, plan: Plan, weights: list[Weight], inputs: Batch, arithmetic: Arithmetic) -> Part:
        batch = len(inputs.lead)
        values = max(math.prod(plan.result_shape), math.prod(inputs.lead.shape[1:]))
        most = min(MAX_SLICE, 1 << (max(1, OUTPUT_BUDGET // values).bit_length() - 1))
        if batch <= most:
            return self._replayed(plan, weights, inputs, arithmetic)
        whole: Part | None = None
        for first in range(0, batch, most):
            rows = slice(first, first + most)
            result, risk = self._replayed(plan, weights, inputs.rows(rows), arithmetic)
            whole = whole or (result.new_empty(batch, *result.shape[1:]), risk.new_empty(batch))
            whole[0][rows], whole[1][rows] = result, risk
        assert whole is not None
        return whole

    def _replayed(self, plan: Plan, weights: list[Weight], inputs: Batch, arithmetic: Arithmetic) -> Part:
        def compute(tensors: Sequence[Tensor | None]) -> list[Part]:
            return plan.compute(inputs.with_tensors(tensors), arithmetic, activation_budget(inputs.lead.device))

        settings, tensors = (plan.settings, inputs.settings, arithmetic), inputs.tensors()
        rehearse_once(settings, inputs.lead.device, lambda: compute(tensors))
        with self.graphs.infer(compute, tensors, weights, settings) as parts:
            return _join(parts)

    def _count_redone(self, redone: int, batch: int) -> None:
        if not self.redone and 2 * redone > batch:
            warnings.warn(
                "stylegan-fast: float16 could not hold most of a batch, which was redone more precisely. "
                "The results are right, but slower to come.",
                stacklevel=2,
            )
        self.redone += redone


class ExecutedModule(GraphOwner):
    """A network that owns an executor."""

    executor: Executor

    @property
    def precision(self) -> str:
        """ "auto" is float16 where the kernels run and float32 elsewhere; or "float16", or "float32"."""
        return self.executor.precision

    @precision.setter
    def precision(self, precision: str) -> None:
        self.executor.precision = precision


def require_finite(images: Tensor, risk: Tensor) -> Tensor:
    """Bytes cannot show NaN: it would be saved as black."""
    if torch.compiler.is_compiling():
        torch._assert_async(risk.isfinite().all(), "an image is not finite: check its latent and the weights")
    elif not is_capturing(risk.device) and not risk.isfinite().all():
        row = int((~risk.isfinite()).nonzero()[0])
        raise NonFiniteImageError(
            f"image {row} of the batch is not finite in float32: check its latent and the weights"
        )
    return images


def _passes(risk: Tensor) -> bool:
    return left_to_caller(risk) or risk.max().item() <= RISK_LIMIT


def _can_tape(plan: Plan, inputs: Batch) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed():
        return False
    return hasattr(plan, "chain") and not plan.uint8 and inputs.lead.dtype == torch.float32 and len(inputs.lead) > 0


def _by_reference(plan: Plan, inputs: Batch) -> Tensor:
    result, risk = plan.compute(inputs, Arithmetic(inputs.lead.dtype), None)[0]
    return require_finite(result, risk) if plan.uint8 else result


def _join(parts: list[Part]) -> Part:
    """Always copies, so that no later replay can overwrite the result."""
    return torch.cat([result for result, _ in parts]), torch.cat([risk for _, risk in parts])


def _empty_result(precision: str, plan: Plan, inputs: Batch) -> list[Tensor]:
    lead = inputs.lead
    return [lead.new_empty(lead.shape[0], *plan.result_shape, dtype=torch.uint8 if plan.uint8 else lead.dtype)]


# Under `torch.compile` a whole plan is one op, which keeps its own graphs and its guard.
_shared_executor = functools.cache(Executor)
_execute_op = register(
    "stylegan_fast::execute",
    lambda precision, plan, inputs: [_shared_executor(precision)(plan, inputs)],
    _empty_result,
    tags=[torch.Tag.cudagraph_unsafe],
)
