"""Each figure is cut back into its tiles, which are compared with images made directly."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import GeneratorConfig, InputError, figures
from stylegan_fast.figures.layers import named_layers
from stylegan_fast.figures.sheet import Group, Sheet
from stylegan_fast.figures.stochastic import pixel_deviation
from stylegan_fast.latents import seeds_to_z
from tests.sampling.images import assert_same_images, nvidia_images, to_bytes
from tests.support import tiny_generator

G = tiny_generator()
PLAIN = {"size": 16, "truncation_psi": 1}


def tiles(function, *arguments, **options):
    """[rows, columns, H, W, 3]"""
    sheets, start = [], Sheet.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sheet, "__init__", lambda self, *a, **k: start(self, *a, **k) or sheets.append(self))
        picture, sheet = np.asarray(function(*arguments, **options)), sheets[-1]
    for band in (picture[: sheet.ys[0]], picture[:, : sheet.xs[0]]):
        assert band.min() < 230, "no labels"
    return np.array([[picture[y : y + sheet.size, x : x + sheet.size] for x in sheet.xs] for y in sheet.ys])


def ws_of(*seeds):
    return G.mapping(seeds_to_z(seeds, G.z_dim))


def drawn(ws, **options):
    return to_bytes(G.synthesis(ws, **{"noise_mode": "const"} | options))


@given(st.sets(st.integers(0, 5), min_size=1))
def test_mix_takes_just_the_named_layers_from_the_column(layers):
    found = tiles(figures.mix, G, "1,2", "3-5", ",".join(map(str, layers)), **PLAIN)
    assert_same_images(found[0, 1:], nvidia_images(G, [3, 4, 5]))
    assert_same_images(found[1:, 0], nvidia_images(G, [1, 2]))
    from_b = torch.tensor([layer in layers for layer in range(6)])[:, None]
    assert_same_images(found[2, 1:], drawn(torch.where(from_b, ws_of(3, 4, 5), ws_of(2))))


def test_mix_has_a_block_for_each_name():
    by_number = tiles(figures.mix, G, 1, 2, "0-1", [2, 3], range(4, 6), **PLAIN)
    assert np.array_equal(tiles(figures.mix, G, 1, 2, **PLAIN), by_number)
    assert np.array_equal(tiles(figures.mix, G, 1, 2, "Fine, coarse", **PLAIN), by_number[[0, 3, 1]])


def test_layer_groups_are_the_papers_and_follow_the_level_of_detail():
    def groups(**config):
        model = type("Model", (), {"config": GeneratorConfig(**config)})
        return [f"{layers.name} {layers} {layers.resolutions}" for layers in named_layers(model).values()]

    assert groups() == ["coarse layers 0-3 4-8 px", "middle layers 4-7 16-32 px", "fine layers 8-17 64-1024 px"]
    assert groups(lod=7) == ["coarse layers 0-1 4 px", "fine layers 2-3 8 px"]


@pytest.mark.parametrize("cutoff", [None, 2])
def test_truncate(cutoff):
    found = tiles(figures.truncate, G, "1,2", "1; 0; \u22120.5", truncation_cutoff=cutoff, size=16)
    for column, psi in enumerate([1, 0, -0.5]):
        assert_same_images(found[:, column], nvidia_images(G, [1, 2], truncation_psi=psi, truncation_cutoff=cutoff))


def test_noise():
    *random, heat, everywhere, nowhere, fine, coarse = tiles(figures.noise, G, "4,7", realizations=8, **PLAIN)[1]
    draws = drawn(ws_of(*[7] * 8), noise_mode="random", noise_seeds=range(8))
    assert_same_images(random, draws[:3])
    assert np.corrcoef(heat.sum(2).ravel(), draws.mean(3).std(0).ravel())[0, 1] > 0.97
    assert_same_images([everywhere, nowhere], [nvidia_images(G, [7], noise_mode=m)[0] for m in ("const", "none")])
    for found, silent in ((fine, slice(0, 4)), (coarse, slice(4, 6))):
        muted = tiny_generator()
        for layer in muted.synthesis.layers[silent]:
            layer.noise_const.zero_()
        assert_same_images([found], nvidia_images(muted, [7]))


def test_pixel_deviation():
    images = np.random.default_rng(0).integers(256, size=(9, 4, 4, 3), dtype=np.uint8)
    np.testing.assert_allclose(pixel_deviation(iter(images)), images.mean(3).std(0, ddof=1), rtol=1e-6)


@pytest.mark.parametrize("space", ["z", "w"])
def test_a_strip_runs_from_seed_to_seed_through_the_midpoint(space):
    found = tiles(figures.interpolate, G, "1-3", space=space, steps=2, **PLAIN)
    assert_same_images(found[:, [0, 2]].reshape(4, 16, 16, 3), nvidia_images(G, [1, 2, 2, 3]))
    bisector = torch.nn.functional.normalize(seeds_to_z([1, 2], G.z_dim)).sum(0, keepdim=True)
    assert_same_images(found[:1, 1], drawn(G.mapping(bisector) if space == "z" else ws_of(1, 2).mean(0, keepdim=True)))


@pytest.mark.parametrize(("loop", "count"), [(True, 6), (False, 5)])
def test_frames_pass_through_each_seed_once(loop, count):
    model, calls = tiny_generator(c_dim=2), []
    options = {"space": "z", "steps": 2, "loop": loop, "label": 1, "progress": lambda *call: calls.append(call)}
    frames = np.stack(list(figures.interpolation_frames(model, "1-3", **options, **PLAIN)))
    assert calls == [(made + 1, count) for made in range(count)]
    assert_same_images(frames[::2, :16], nvidia_images(model, [1, 2, 3], torch.eye(2)[1:]))
    assert frames[0, 16:].min() < 230, "no caption"


def test_frames_are_made_as_they_are_read():
    frames = figures.interpolation_frames(G, "0-4000", steps=4000, caption=False)
    assert [frame.size for frame in itertools.islice(frames, 2)] == [(128, 128)] * 2


def test_grey_images_stay_grey():
    grey = tiny_generator(img_channels=1)
    assert_same_images(tiles(figures.truncate, grey, 5, [1], size=16)[0], nvidia_images(grey, [5]).repeat(3, 3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: figures.mix(G, 0, 1, "0-4000000000"), "0 to 5"),
        (lambda: figures.mix(G, 0, 1, "hair"), "coarse, middle, fine"),
        (lambda: figures.mix(G, "0-999999999", 1), "4096 seeds"),
        (lambda: figures.mix(G, "0-999", "0-999"), "smaller --size"),
        (lambda: figures.mix(tiny_generator(styles=False, const_input=False), 0, 1), "no styles"),
        (lambda: figures.truncate(G, 0, "1,half"), "expected numbers"),
        (lambda: figures.truncate(G, 0, "nan"), "finite"),
        (lambda: figures.truncate(G, 0, size=0), "size"),
        (lambda: figures.truncate(tiny_generator(c_dim=2), 0), "conditional"),
        (lambda: figures.noise(G, 0, shown=1, realizations=1), "realizations"),
        (lambda: figures.noise(tiny_generator(noise=False), 0), "no noise"),
        (lambda: figures.interpolate(G, 0), "2 to 4096 seeds"),
        (lambda: figures.interpolation_frames(G, "0-1", steps=0), "steps"),
        (lambda: figures.interpolation_frames(G, "0-1", space="x"), "z or w"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.gpu
def test_figures_on_a_gpu():
    on_gpu = tiny_generator().cuda()
    on_gpu.precision = "float32"
    for figure, arguments in ((figures.mix, [2]), (figures.truncate, []), (figures.interpolate, [])):
        assert_same_images(figure(on_gpu, "0-1", *arguments, size=16), figure(G, "0-1", *arguments, size=16))
    on_each = [np.delete(tiles(figures.noise, model, 0, size=16), 3, 1) for model in (on_gpu, G)]  # not the heat map
    assert_same_images(*on_each)


def test_labels_tell_accented_and_cyrillic_letters_apart():
    letters = "éüИя"
    assert len({Sheet(64, [Group([letter])], [Group([""])]).image.tobytes() for letter in letters}) == len(letters)
