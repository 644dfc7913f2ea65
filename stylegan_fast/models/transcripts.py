"""What a CUDA graph is to a GPU, on a CPU: a function's PyTorch calls, repeated without the Python between them.

Checks, gains and dispatch are a quarter of a small model's time. A replay computes with the same calls, so it gives the
same bits. It holds no tensor, and any number of threads may share it.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, has_torch_function
from torch.utils.weak import WeakIdKeyDictionary

from stylegan_kernels.backends import requested_backend, runs_plainly_on_cpu, tensors_in

MAX_STEPS = 4096  # a longer function is working through a large batch, beside which Python is little

# Properties, `torch.device` and questions of shape. Any other call that gives no tensor may have read values.
_QUESTIONS = {"__get__", "__len__", "device", "dim", "is_contiguous", "is_floating_point", "numel", "size", "stride"}
_CONVERSIONS = {"contiguous", "flatten", "float", "to"}  # they return a tensor that needs none unchanged


class _Step(NamedTuple):
    """The numbers are places in a replay's list of values."""

    function: Callable[..., Any]
    arguments: list[int]
    options: Mapping[str, Any]
    result: int
    spent: list[int]  # no later step reads these


class _View(NamedTuple):
    base: int  # a place
    shape: Sequence[int]
    strides: Sequence[int]
    shift: int  # from the base's first value


class Transcript(NamedTuple):
    constants: list[Any]  # the values after the given tensors, with None for each step's result
    steps: list[_Step]
    result: int

    def replay(self, tensors: Sequence[Tensor | None]) -> Any:
        values = [*tensors, *self.constants]
        value_at = values.__getitem__
        for function, arguments, options, result, spent in self.steps:
            values[result] = function(*map(value_at, arguments), **options)
            for place in spent:
                values[place] = None
        return values[self.result]


def can_transcribe(tensors: Sequence[Tensor]) -> bool:
    """Whether the reference will run, unwatched, and with none of the settings that it works around."""
    if not runs_plainly_on_cpu(tensors[:1]) or requested_backend() not in ("auto", "reference"):
        return False
    if has_torch_function(tensors[:1]) or not {Tensor, nn.Parameter}.issuperset(map(type, tensors)):
        return False
    mkldnn: Any = torch.backends.mkldnn
    return mkldnn.enabled and mkldnn.matmul.fp32_precision in ("none", "ieee") and not torch.is_autocast_enabled("cpu")


def transcribe(function: Callable[[], Any], tensors: Sequence[Tensor | None]) -> tuple[Any, Transcript | None]:
    """`function()`, and a transcript of it unless it read a value, or used a tensor that is not from `tensors`.

    As for a CUDA graph, no shape may depend on a value. The result is a tensor, or lists and tuples of them.
    """
    with _Scribe(tensors) as scribe:
        result = function()
    return result, scribe.finished(result)


class _Scribe(TorchFunctionMode):
    def __init__(self, tensors: Sequence[Tensor | None]) -> None:
        super().__init__()
        self.given, self.faithful = len(tensors), True
        self.origins = WeakIdKeyDictionary({tensor: at for at, tensor in enumerate(tensors) if tensor is not None})
        self.constants: list[Any] = []
        self.steps: list[_Step] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.faithful:
            self._note(func, args, kwargs or {}, result)
        return result

    def finished(self, result: Any) -> Transcript | None:
        last = self._place_of(result)
        if not self.faithful:
            return None
        unspent = {step.result for step in self.steps} - {last}
        for step in reversed(self.steps):
            step.spent.extend(unspent.intersection([*step.arguments, step.result]))
            unspent.difference_update(step.spent)
        return Transcript(self.constants, self.steps, last)

    def _note(self, function: Any, args: Sequence[Any], options: Mapping[str, Any], result: Any) -> None:
        name, results = getattr(function, "__name__", ""), tensors_in([result])
        if not results:
            self.faithful = name in _QUESTIONS
        elif len(self.steps) >= MAX_STEPS:
            self.faithful = False
        elif tensors_in([*options.values()]):  # such as `out`
            places = [self._place_of(value) for value in (*args, *options.values())]
            self._note_result(result, self._add(functools.partial(_call_by_names, function, [*options]), places, {}))
        elif name in _CONVERSIONS and result is args[0]:
            pass
        elif args and all(_is_view(view, args[0]) for view in results):
            self._note_views(results, args[0])
        else:
            self._note_result(result, self._add(function, [self._place_of(argument) for argument in args], options))

    def _note_views(self, views: list[Tensor], source: Tensor) -> None:
        """Most calls make views, so a chain of them becomes one step, and only if something reads its end."""
        origin = self.origins.get(source)
        base, shift = (origin.base, origin.shift) if isinstance(origin, _View) else (self._place_of(source), 0)
        for view in views:
            further = int(view.storage_offset() - source.storage_offset())
            self.origins[view] = _View(base, tuple(view.shape), view.stride(), shift + further)

    def _note_result(self, result: Any, place: int) -> None:
        if isinstance(result, Tensor):
            self.origins[result] = place
        elif tensors_in([result]):
            for index, item in enumerate(result):
                self._note_result(item, self._add(operator.itemgetter(index), [place], {}))

    def _place_of(self, value: Any) -> int:
        if isinstance(value, Tensor):
            if isinstance(origin := self.origins.get(value), _View):
                origin = self.origins[value] = self._add_view(origin)
            self.faithful &= origin is not None
            return origin or 0  # any place will do once the transcript is lost
        if tensors_in([value]):
            kind = list if isinstance(value, list) else tuple
            return self._add(lambda *items: kind(items), [self._place_of(item) for item in value], {})
        self.constants.append(value)
        return self.given + len(self.constants) - 1

    def _add_view(self, view: _View) -> int:
        geometry = [self._place_of(view.shape), self._place_of(view.strides)]
        if view.shift:
            return self._add(_shifted_view, [view.base, *geometry, self._place_of(view.shift)], {})
        return self._add(torch.as_strided, [view.base, *geometry], {})

    def _add(self, function: Callable[..., Any], arguments: list[int], options: Mapping[str, Any]) -> int:
        self.steps.append(_Step(function, arguments, options, self._place_of(None), []))
        return self.steps[-1].result


def _call_by_names(function: Callable[..., Any], names: list[str], *values: Any) -> Any:
    """The last values are passed under the names."""
    return function(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))


def _shifted_view(base: Tensor, shape: Sequence[int], strides: Sequence[int], shift: int) -> Tensor:
    return torch.as_strided(base, shape, strides, base.storage_offset() + shift)


def _is_view(result: Tensor, source: Any) -> bool:
    """A call that works in place returns its argument itself."""
    if not isinstance(source, Tensor) or result is source or result.dtype != source.dtype:
        return False
    return result.untyped_storage() is source.untyped_storage()
