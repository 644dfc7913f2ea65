"""What every network of the TensorFlow original offers, whatever it computes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from stylegan_fast.compat.tflib import transforms
from stylegan_fast.compat.tflib.variables import Variable
from stylegan_fast.errors import InputError
from stylegan_fast.models.executor import require_finite

Shape = list[int | None]
Transform = Mapping[str, Any]  # "func", and its keyword arguments

# The original's functions take any keyword, so scripts pass one set to a network and to its components.
OPTIONS = (
    *("truncation_psi", "truncation_cutoff", "truncation_psi_val", "truncation_cutoff_val", "is_validation"),
    *("randomize_noise", "use_noise", "structure"),
    *("dtype", "style_mixing_prob", "dlatent_avg_beta"),  # no effect: `precision` decides, and nothing trains here
)


class Components(dict[str, "Network"]):
    def __getattr__(self, name: str) -> "Network":
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Network:
    """`module` is the PyTorch module that does the work."""

    draws_images: ClassVar[bool] = False
    num_outputs = 1

    def __init__(self, name: str, module: nn.Module, input_shapes: Sequence[Shape], output_shape: Shape) -> None:
        self.name, self.module = name, module
        self.input_shapes, self.input_shape, self.num_inputs = list(input_shapes), input_shapes[0], len(input_shapes)
        self.output_shapes, self.output_shape = [output_shape], output_shape
        self.static_kwargs: dict[str, Any] = {}
        self.components = Components()
        self.vars: dict[str, Variable] = {}

    def compute(self, inputs: Sequence[Tensor], options: Mapping[str, Any], uint8: bool = False) -> Tensor:
        """`uint8` is asked only of a network that draws images, and gives [N, H, W, C]."""
        raise NotImplementedError

    def get_output_for(self, *in_expr: Any, return_as_list: bool = False, **dynamic_kwargs: Any) -> Any:
        """A PyTorch tensor, with gradients if the inputs have them. An input of None is zeros."""
        output = self.compute(self._tensors(in_expr), self._options(dynamic_kwargs))
        return [output] if return_as_list else output

    def run(
        self,
        *in_arrays: Any,
        input_transform: Transform | None = None,
        output_transform: Transform | None = None,
        return_as_list: bool = False,
        print_progress: bool = False,
        minibatch_size: int | None = None,
        num_gpus: int = 1,
        assume_frozen: bool = False,
        **dynamic_kwargs: Any,
    ) -> Any:
        """NumPy in and out, on one device whatever `num_gpus` is. Transforms are given PyTorch tensors."""
        if old := {name: dynamic_kwargs.pop(name) for name in transforms.OLD_ARGUMENTS if name in dynamic_kwargs}:
            if output_transform is not None:
                raise InputError(f"pass output_transform or {', '.join(old)}, not both")
            output_transform = {"func": transforms.old_style, **old}
        if minibatch_size is not None and minibatch_size < 1:
            raise InputError(f"minibatch_size is {minibatch_size}; expected 1 or more, or None")
        options, count = self._options(dynamic_kwargs), self._count(in_arrays)
        size, result = minibatch_size or max(count, 1), None
        for first in range(0, max(count, 1), size):
            rows = slice(first, first + size)
            with torch.no_grad():
                inputs = self._tensors([None if array is None else array[rows] for array in in_arrays])
                if input_transform is not None:
                    changed = _apply(input_transform, inputs)
                    inputs = [changed] if isinstance(changed, Tensor) else list(changed)
                output = self._transformed(inputs, options, output_transform).numpy(force=True)
            if result is None:
                result = np.empty((count, *output.shape[1:]), output.dtype)
            result[rows] = output
            if print_progress:
                print(f"\r{first + len(output)} / {count}", end="\n" if first + size >= count else "")
        return [result] if return_as_list else result

    def find_var(self, var_or_local_name: Variable | str) -> Variable:
        if isinstance(var_or_local_name, Variable):
            return var_or_local_name
        if var_or_local_name not in self.vars:
            raise InputError(
                f"{self.name} has no variable {var_or_local_name!r} among its noise maps, dlatent_avg and lod; "
                "its weights are the parameters of its .module"
            )
        return self.vars[var_or_local_name]

    def get_var(self, var_or_local_name: Variable | str) -> np.ndarray:
        return self.find_var(var_or_local_name).eval()

    def set_var(self, var_or_local_name: Variable | str, new_value: Any) -> None:
        self.find_var(var_or_local_name).load(new_value)

    def clone(self, name: str | None = None, **new_static_kwargs: Any) -> Self:
        """A copy with variables of its own. Keyword arguments become its defaults for each call."""
        self._options(new_static_kwargs)
        clone = copy.deepcopy(self)
        clone.name = name or self.name
        networks: list[Network] = [clone, *clone.components.values()]
        for network in networks:
            network.static_kwargs.update(new_static_kwargs)
        return clone

    def print_layers(self, title: str | None = None, hide_layers_with_no_params: bool = False) -> None:
        """Lists `module`'s parameters."""
        print(title or self.name)
        for name, parameter in self.module.named_parameters():
            print(f"{name:<44}{parameter.numel():>12,}  {list(parameter.shape)}")
        print(f"{'Total':<44}{sum(parameter.numel() for parameter in self.module.parameters()):>12,}")

    def _options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in given.items():
            if name not in OPTIONS and (name != "is_training" or value):
                raise InputError(f"{name}={value!r} is not supported; the options are {', '.join(OPTIONS)}")
        return self.static_kwargs | dict(given)

    def _count(self, inputs: Sequence[Any]) -> int:
        counts = {len(given) for given in inputs if given is not None}
        if len(inputs) != self.num_inputs or len(counts) != 1:
            raise InputError(
                f"{self.name} takes arrays of one length with shapes {self.input_shapes}; labels may be None"
            )
        return counts.pop()

    def _tensors(self, inputs: Sequence[Any]) -> list[Tensor]:
        count, device = self._count(inputs), next(self.module.parameters(), torch.empty(0)).device
        tensors = []
        for given, shape in zip(inputs, self.input_shapes, strict=True):
            values = np.zeros([count if size is None else size for size in shape]) if given is None else given
            tensors.append(values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32)))
        return [tensor.to(device) for tensor in tensors]

    def _transformed(self, inputs: Sequence[Tensor], options: Mapping[str, Any], transform: Transform | None) -> Tensor:
        if transform is None:
            return self.compute(inputs, options)
        to_bytes = _function(transform) is transforms.convert_images_to_uint8
        if self.draws_images and to_bytes and transform.keys() <= {"func", "nchw_to_nhwc"}:
            images = self.compute(inputs, options, uint8=True)
            return images if transform.get("nchw_to_nhwc") else images.permute(0, 3, 1, 2)
        output = self.compute(inputs, options)
        result = _apply(transform, [output])
        return result if result.is_floating_point() else require_finite(result, output.flatten(1).abs().amax(1))


def _function(transform: Transform) -> Any:
    """A script that still imports the real `tflib` passes TensorFlow functions, which ours of the same name replace."""
    function = transform["func"]
    if getattr(function, "__module__", "").endswith("tfutil"):
        return getattr(transforms, function.__name__, function)
    return function


def _apply(transform: Transform, tensors: Sequence[Tensor]) -> Any:
    return _function(transform)(*tensors, **{name: value for name, value in transform.items() if name != "func"})
