"""Several dense layers, each on its own input, in one launch."""

from collections.abc import Sequence

from torch import Tensor

from stylegan_kernels.checks import check_tensor, check_vector, size_problem
from stylegan_kernels.linear import reference
from stylegan_kernels.op import Op
from stylegan_kernels.weights import Weight, as_weight

MAX_KERNEL_GROUPS = 64  # their addresses are all arguments of the kernel


def grouped_linear(
    x: Tensor,
    weights: Sequence[Weight | Tensor],
    biases: Sequence[Weight | Tensor] | None = None,
    *,
    slope: float = 1.0,
    backend: str | None = None,
) -> list[Tensor]:
    """`leaky_relu(x[:, g] @ weights[g].T + biases[g], slope)` for each group g, in IEEE float32 or in float64.

    Args:
        x: [N, G, D].
        weights: G matrices [K_g, D].
        biases: G vectors of K_g values.
        slope: 1 leaves the result linear.
        backend: "triton" or "reference" to insist on one.

    Returns:
        G tensors [N, K_g]. Derivatives go through the reference.
    """
    matrices = [as_weight(weight) for weight in weights]
    vectors = None if biases is None else [as_weight(bias) for bias in biases]
    if not matrices or (vectors is not None and len(vectors) != len(matrices)):
        raise ValueError("grouped_linear needs at least one weight, and one bias for each weight or none at all")
    check_tensor("x", x, (None, len(matrices), None), x.device)
    for group, matrix in enumerate(matrices):
        check_tensor(f"weights[{group}]", matrix.view, (None, x.shape[2]), x.device)
        if vectors is not None:
            check_vector(f"biases[{group}]", vectors[group], matrix.view.shape[0], x.device)
    return _OP(x, matrices, vectors, slope, backend=backend)


def _refusals(x: Tensor, weights: list[Weight], biases: list[Weight] | None, slope: float) -> dict[str, str | None]:
    if len(weights) > MAX_KERNEL_GROUPS:
        return {"triton": f"it takes at most {MAX_KERNEL_GROUPS} groups"}
    if any(weight.stored.numel() == 0 for weight in weights):
        return {"triton": "a weight is empty"}
    return {"triton": size_problem(x.shape[0], max(weight.stored.numel() for weight in weights))}


# The kernel's results are views of one tensor, which a registered op may not return.
_OP = Op("grouped_linear", reference.run, _refusals, lambda ys: [y.clone() for y in ys], lambda ys, *_: list(ys))
