"""A loss's gradient at a convolution's weight."""

from torch import Tensor

from stylegan_kernels.checks import check_deferred, check_tensor, size_problem
from stylegan_kernels.deferred import Deferred, as_deferred
from stylegan_kernels.layer_gradient.call import Scaled, as_scaled
from stylegan_kernels.op import Op
from stylegan_kernels.weight_gradient import reference


def weight_gradient(
    x: Deferred | Tensor,
    product: Scaled | Tensor,
    *,
    kernel_size: int = 3,
    blur: bool = True,
    backend: str | None = None,
) -> Tensor:
    """[K, C, kernel_size, kernel_size], at the effective weight, summed over the batch.

    Args:
        x: the layer's input, [N, C, H, W].
        product: the gradient at the convolution's result, which has K channels. Twice the size of `x` means that the
            layer upsamples, and half that it downsamples. If it has a unit, operands and result are rounded to
            bfloat16, whose range holds any gradient. Otherwise the product follows PyTorch's TF32 settings.
        kernel_size: 3, or 1 where the sizes are equal.
        blur: whether a layer that changes the size blurs.
        backend: "triton" or "reference" to insist on one.
    """
    x, product = as_deferred(x), as_scaled(product)
    check_deferred(x)
    (batch, _, *size), device = x.raw.shape, x.raw.device
    check_tensor("product.values", product.values, (batch, None, None, None), device)
    if product.unit is not None:
        check_tensor("product.unit", product.unit, (batch,), device)
    fits = [size, [2 * side for side in size], [side // 2 for side in size]][: {1: 1, 3: 3}.get(kernel_size, 0)]
    if list(product.values.shape[2:]) not in fits:
        shapes = f"{list(x.raw.shape)} to {list(product.values.shape)}"
        raise ValueError(f"no layer with a kernel size of {kernel_size} takes {shapes}")
    return _OP(x, product, kernel_size, blur, backend=backend)


def _refusals(x: Deferred, product: Scaled, kernel_size: int, blur: bool) -> dict[str, str | None]:
    largest = max(t.shape[1] * (t.shape[2] + 1) * (t.shape[3] + 1) for t in (x.raw, product.values))
    return {"triton": size_problem(len(x.raw), largest, max(x.raw.shape[1], product.values.shape[1]))}


_OP = Op("weight_gradient", reference.run, _refusals, lambda gradient: [gradient], lambda tensors, *_: tensors[0])
