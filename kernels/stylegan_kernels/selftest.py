"""Checks each kernel against its reference on a real device, where drivers and compilers differ from CI's."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from stylegan_kernels.backends import backend_problems
from stylegan_kernels.deferred import Deferred, Secant
from stylegan_kernels.distance.op import feature_distance
from stylegan_kernels.distance_gradient.op import feature_gradient
from stylegan_kernels.down.op import downsample_layer
from stylegan_kernels.from_rgb.op import from_rgb
from stylegan_kernels.launching import is_hopper
from stylegan_kernels.layer.op import THIN_LAYERS, synthesis_layer
from stylegan_kernels.layer.options import LayerOptions
from stylegan_kernels.layer_gradient.call import Scaled
from stylegan_kernels.layer_gradient.op import layer_gradient
from stylegan_kernels.linear.op import grouped_linear
from stylegan_kernels.noise.op import seeded_noise
from stylegan_kernels.rgb.op import to_rgb
from stylegan_kernels.weight_gradient.op import weight_gradient
from stylegan_kernels.weights import Weight

BFLOAT_LIMIT, HALF_LIMIT, SINGLE_LIMIT = 1e-2, 1e-3, 1e-5  # relative RMS errors

Draw = Callable[..., Tensor]  # standard normal values of a shape


class Check(NamedTuple):
    name: str
    backend: str
    limit: float
    error: float | None  # None if it could not run
    failure: str | None = None

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.limit


def check_kernels(device: torch.device) -> Iterator[Check]:
    """One check for each kernel that can run on `device`."""
    problems = backend_problems(device)
    for name, backend, limit, case in _cases(device):
        if problems[backend] is None:
            yield compare(
                name, backend, limit, *[functools.partial(_run, case, b, device) for b in (backend, "reference")]
            )


def compare(name: str, backend: str, limit: float, actual: Callable[[], Tensor], truth: Callable[[], Tensor]) -> Check:
    try:
        with torch.no_grad():
            got, wanted = actual().cpu().double(), truth().cpu().double()
    except Exception as error:  # finding out what breaks is the job
        return Check(name, backend, limit, None, f"{type(error).__name__}: {error}")
    if not got.isfinite().all():
        return Check(name, backend, limit, None, "the result is not finite")
    return Check(name, backend, limit, float((got - wanted).norm() / wanted.norm()))


def _run(case: Callable[[Draw, str], Tensor], backend: str, device: torch.device) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return case(lambda *shape: torch.randn(shape, generator=random).to(device), backend)


def _cases(device: torch.device) -> Iterator[tuple[str, str, float, Callable[[Draw, str], Tensor]]]:
    yield "seeded_noise", "triton", SINGLE_LIMIT, _noise
    yield "grouped_linear", "triton", SINGLE_LIMIT, _linear
    yield "to_rgb", "triton", SINGLE_LIMIT, _rgb
    yield "feature_distance", "triton", HALF_LIMIT, _distance
    yield "feature_gradient", "triton", HALF_LIMIT, _distance_gradient
    yield "from_rgb", "triton", HALF_LIMIT, _from_rgb
    yield "downsample_layer", "triton", HALF_LIMIT, _downsample
    yield "layer_gradient", "triton", HALF_LIMIT, _layer_gradient
    yield "weight_gradient", "triton", BFLOAT_LIMIT, _weight_gradient
    yield "synthesis_layer with a secant", "triton", HALF_LIMIT, _paired
    half, single = torch.float16, torch.float32
    layers = [("cuda", upsample, inputs, outputs, 17, half, False) for upsample, inputs, outputs in THIN_LAYERS]
    for upsample in (False, True):
        layers += [("triton", upsample, *rest) for rest in ((32, 16, 16, half, False), (128, 16, 16, half, False))]
        layers += [("triton", upsample, 16, 16, 4, single, split) for split in (False, True)]
        if device.type == "cuda":  # the largest tile needs a map that the interpreter would take minutes over
            layers.append(("triton", upsample, 128, 128, 128, half, False))
    if is_hopper(device):  # these are large enough to be folded
        layers += [("cuda", False, 8, 16, 512, half, False), ("cuda", False, 128, 128, 256, half, False)]
        layers += [("cuda", True, 32, 16, 384, half, False), ("cuda", False, 64, 64, 256, single, True)]
        yield "downsample_layer", "cuda", HALF_LIMIT, functools.partial(_downsample, size=1024)
        yield "synthesis_layer with a secant", "cuda", HALF_LIMIT, functools.partial(_paired, size=512)
    for backend, upsample, inputs, outputs, size, dtype, split in layers:
        kind = "split" if split else str(dtype).removeprefix("torch.")
        name = f"synthesis_layer {'up' if upsample else 'conv'} {inputs} to {outputs}, {size} px, {kind}"
        case = functools.partial(_layer, upsample, inputs, outputs, size, dtype, split)
        yield name, backend, HALF_LIMIT if dtype == half else SINGLE_LIMIT, case


def _noise(draw: Draw, backend: str) -> Tensor:
    return seeded_noise((draw(2) * 2**40).long(), 3, 33, 33, backend=backend)


def _linear(draw: Draw, backend: str) -> Tensor:
    return torch.cat(
        grouped_linear(draw(3, 2, 64), [draw(32, 64), draw(48, 64)], [draw(32), draw(48)], backend=backend), 1
    )


def _rgb(draw: Draw, backend: str) -> Tensor:
    x = Deferred(draw(2, 16, 20, 20).half(), draw(2, 2, 16))
    return to_rgb(x, draw(3, 16, 1, 1), draw(3), backend=backend)[0]


def _from_rgb(draw: Draw, backend: str) -> Tensor:
    return from_rgb(draw(2, 3, 20, 20), draw(16, 3, 1, 1), draw(16), dtype=torch.float16, backend=backend).raw


def _downsample(draw: Draw, backend: str, size: int = 32) -> Tensor:
    return downsample_layer(draw(1, 16, size, size).half(), draw(32, 16, 3, 3), draw(32), backend=backend).raw


def _layer_gradient(draw: Draw, backend: str) -> Tensor:
    y, onward = Deferred(draw(2, 16, 48, 48).half(), norm=draw(2, 2, 16)), Scaled(draw(2, 16, 48, 48).half(), draw(2))
    product, *rest = layer_gradient(
        y, onward, draw(2, 32), draw(2, 1, 48, 48), draw(16), for_weights=True, backend=backend
    )
    return torch.cat([part.flatten() for part in (product.real(torch.float32), *rest) if part is not None])


def _weight_gradient(draw: Draw, backend: str) -> Tensor:
    x = Deferred(draw(2, 16, 8, 8).half(), draw(2, 2, 16))
    products = [Scaled(draw(2, 16, size, size).half(), draw(2)) for size in (4, 8, 16)]
    return torch.cat([weight_gradient(x, product, backend=backend) for product in products])


def _paired(draw: Draw, backend: str, size: int = 8) -> Tensor:
    """With a step of one, rounding that moves a unit across a kink changes little."""
    x, slope = draw(2, 1, 16, size, size).half()
    y = Deferred(x, secant=Secant(x.new_ones(1), slope))
    for upsample in (True, False):
        weight, style, change = Weight(draw(16, 16, 3, 3), 0.1), draw(1, 32), draw(1, 32)
        y = synthesis_layer(y, weight, style=style, options=LayerOptions(upsample), style_slope=change, backend=backend)
    return torch.cat(y.pair())


def _features(draw: Draw) -> Deferred:
    near, far = draw(2, 2, 64, 5, 6).relu().half()
    return Deferred(near, secant=Secant(near.new_ones(2), far - near))


def _distance(draw: Draw, backend: str) -> Tensor:
    distances, pooled = feature_distance(_features(draw), draw(64).abs(), pool=True, backend=backend)
    assert pooled is not None
    return torch.cat([part.flatten() for part in (distances, *pooled.pair())])


def _distance_gradient(draw: Draw, backend: str) -> Tensor:
    x, onward = _features(draw), 0.1 * draw(2, 64, 2, 3).half()
    tapped = feature_gradient(x, onward, draw(64), draw(2, 5, 6), far=True, backend=backend)
    return torch.cat([tapped, feature_gradient(x, tapped, backend=backend)])


def _layer(
    upsample: bool, inputs: int, outputs: int, size: int, dtype: torch.dtype, split: bool, draw: Draw, backend: str
) -> Tensor:
    x = Deferred(draw(1, inputs, size, size).to(dtype), draw(1, 2, inputs))
    weight, noise = Weight(draw(outputs, inputs, 3, 3), (9 * inputs) ** -0.5), draw(1, 1, *[size << upsample] * 2)
    terms = weight, draw(outputs), draw(1, 2 * outputs), noise, draw(outputs)
    return synthesis_layer(x, *terms, LayerOptions(upsample), split=split, backend=backend).activation()
