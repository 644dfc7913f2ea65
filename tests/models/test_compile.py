import pytest
import torch

import stylegan_kernels as ops
from stylegan_kernels.layer.options import LayerCall
from stylegan_kernels.library import describe
from tests.support import KERNEL_DEVICE, relative_error, tiny_generator


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **{"backend": "aot_eager"} | options)


def randn(*shape):
    return torch.randn(shape, device=KERNEL_DEVICE)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"backend": "inductor"}], ids=str)
def test_generator_compiles_whole(options):
    G = tiny_generator().to(KERNEL_DEVICE)

    def render(z):
        return G(z, truncation_psi=0.7, noise_mode="const") + 1

    fast = compiled(render, **options)
    for batch in (2, 3):
        z = randn(batch, 8)
        G.synthesis.b8.conv0.weight.data.normal_()
        assert relative_error(fast(z), render(z)) < (3e-3 if z.is_cuda else 1e-5)


@pytest.mark.filterwarnings("ignore:.*float16 could not hold")
def test_the_guard_and_random_noise_work_when_compiled():
    G = tiny_generator().to(KERNEL_DEVICE)
    G.precision, ws = "float16", randn(2, 6, 8)
    ws[1, 4] *= 1e6
    synthesis = compiled(G.synthesis)
    assert relative_error(synthesis(ws, "none"), G.synthesis(ws, "none", force_fp32=True)) < 3e-3
    assert not torch.equal(synthesis(ws, uint8=True), synthesis(ws, uint8=True))


def test_gradients_when_compiled():
    G, z = tiny_generator(widths=(4, 4)).to(KERNEL_DEVICE), randn(2, 8).requires_grad_()
    gradients = [torch.autograd.grad(model(z, noise_mode="const").square().sum(), z)[0] for model in (compiled(G), G)]
    assert relative_error(*gradients) < (1e-2 if z.is_cuda else 1e-4)  # cuDNN's backward passes may use TF32


def test_ops_are_nodes_of_the_compiled_graph():
    def chain(x, seeds, weight, vector, w, matrix):
        style, noise = ops.grouped_linear(w, [matrix])[0], ops.seeded_noise(seeds, 1, 8, 8)
        y = ops.synthesis_layer(x, weight, vector, style, noise, vector, ops.LayerOptions(True), backend="triton")
        return ops.to_rgb(y, weight[:, :, :1, :1], vector)[0]

    def record(graph, inputs):
        called.update(str(node.target) for node in graph.graph.nodes)
        return graph

    called, seeds = set(), torch.arange(2, device=KERNEL_DEVICE)
    arguments = randn(2, 3, 4, 4), seeds, randn(3, 3, 3, 3), randn(3), randn(2, 1, 5), randn(6, 5)
    assert relative_error(compiled(chain, backend=record)(*arguments), chain(*arguments)) < 1e-5
    names = ["grouped_linear", "seeded_noise", "synthesis_layer", "to_rgb"]
    assert {f"stylegan_kernels.{name}.default" for name in names} <= called


@pytest.mark.parametrize("backend", ["reference", "triton"])
def test_registered_layer_keeps_torchs_contract(backend):
    x, tensors = ops.Deferred(randn(2, 3, 4, 4), risks=randn(2, 1)), []
    call = LayerCall(x, ops.Weight(randn(5, 3, 3, 3)), None, None, None, None, ops.LayerOptions(), torch.float32, False)
    literal = describe((backend, call), tensors)
    results = torch.library.opcheck(torch.ops.stylegan_kernels.synthesis_layer, (tensors, literal))
    assert set(results.values()) == {"SUCCESS"}


def test_a_layer_exports_with_any_batch():
    class Layer(torch.nn.Module):
        def forward(self, x, weight):
            return ops.synthesis_layer(x, ops.Weight(weight, 0.5), backend="reference").activation()

    x, weight = torch.randn(40, 8, 4, 4), torch.randn(8, 8, 3, 3)
    shapes = {0: torch.export.Dim("batch", min=2, max=64)}, None
    exported = torch.export.export(Layer(), (x[:2].clone(), weight), dynamic_shapes=shapes).module()
    torch.testing.assert_close(exported(x, weight), Layer()(x, weight))
