import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.models import PROGRESSIVE
from benchmarks.plain import PlainDiscriminator, PlainGenerator
from benchmarks.work import discriminator_work, generator_work
from tests.support import random_discriminator, relative_error, tiny_generator


@given(st.lists(st.integers(2, 9), min_size=1, max_size=4), st.sampled_from([1, 3]), st.sampled_from([{}, PROGRESSIVE]))
def test_baseline_computes_what_the_generator_does(widths, colours, kind):
    generator = tiny_generator(widths=widths, img_channels=colours, **kind)
    z = torch.randn(2, generator.z_dim, dtype=torch.float64)
    noise = [torch.randn(2, 1, layer.resolution, layer.resolution).double() for layer in generator.synthesis.layers]
    assert relative_error(PlainGenerator(generator).double()(z, noise), generator.double()(z, noise=noise)) < 2e-5


@pytest.mark.parametrize("kind", [{}, PROGRESSIVE])
def test_counted_flops_are_pytorchs_own_count_with_nine_taps(kind):
    generator = tiny_generator(**kind | {"blur": False})
    with FlopCounterMode(display=False) as counter:
        PlainGenerator(generator)(torch.randn(3, generator.z_dim))
    seven_spare_taps = 2 * 7 * 3 * (4**2 * 8 * 8 + 8**2 * 8 * 4)  # the baseline's upsampling kernels are 4x4
    counted = sum(work.flops for work in generator_work(generator.config, 3, torch.float32))
    assert counted == counter.get_total_flops() - seven_spare_taps


@pytest.mark.parametrize("kind", [{}, {"blur": False}, {"blur": False, "pool_last": True}])
def test_baseline_computes_what_the_discriminator_does(kind):
    discriminator, images = random_discriminator(widths=(6, 5, 4), **kind), torch.randn(8, 3, 16, 16)
    with FlopCounterMode(display=False) as counter:
        logits = PlainDiscriminator(discriminator)(images)
    torch.testing.assert_close(logits, discriminator.logits(images))
    if discriminator.config.pool_last:  # the others' baselines have 4x4 kernels
        assert (
            sum(work.flops for work in discriminator_work(discriminator, 8, torch.float32)) == counter.get_total_flops()
        )
