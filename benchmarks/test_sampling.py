"""From seeds to files, and from typing a command to its first image."""

import functools
import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.cases import Case, Route
from benchmarks.meters import DEVICE, GPU
from benchmarks.plain import PlainGenerator, plain_uint8
from benchmarks.processes import python
from stylegan_fast import load_generator
from stylegan_fast.batching import choose_batch_size
from stylegan_fast.models.config import paper_widths
from stylegan_fast.sampling import write_samples
from tests.support import random_generator, relative_error

SIZE = 1024 if GPU else 256
TABLE = f"`sample`, StyleGAN {SIZE} px"
COUNTS = {"npy": 2048, "png": 512, "jpg": 1024} if GPU else {"npy": 48, "png": 24, "jpg": 24}
LOOP_COUNT = 8 if GPU else 4
JPEG_QUALITY = 95  # that of `sample`; Pillow ignores it for PNG

# A value that crosses a step of the bytes' rounding, or of JPEG's coarser one, is off by the whole step.
BYTE_TOLERANCE = {"npy": 1e-2, "png": 1e-2, "jpg": 3e-2}


@functools.cache
def generator():
    return random_generator(widths=paper_widths(SIZE)).to(DEVICE)


def latent(seed):
    return torch.from_numpy(np.random.RandomState(seed).randn(1, generator().z_dim)).to(DEVICE)


def stored_noise():
    return [layer.noise_const[None, None] for layer in generator().synthesis.layers]


@functools.cache
def true_pixels(seed):
    return plain_uint8(PlainGenerator(generator()).double()(latent(seed), stored_noise()))[0].cpu().numpy()


def pixel_error(pixels, truth):
    return relative_error(*(torch.from_numpy(np.array(image))[None] for image in (pixels, truth)))


def file_error(folder, extension, seed):
    if extension == "npy":
        return pixel_error(np.load(folder / "images.npy", mmap_mode="r")[seed], true_pixels(seed))
    truth = io.BytesIO()
    Image.fromarray(true_pixels(seed)).save(truth, extension.replace("jpg", "jpeg"), quality=JPEG_QUALITY)
    with Image.open(folder / f"seed{seed:04d}.{extension}") as image:
        return pixel_error(image, Image.open(truth))


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # gigabytes, on a GPU


def emptier(folder):
    def empty():
        shutil.rmtree(folder)
        folder.mkdir()

    return empty


def writing(run, folder, extension, count):
    def error(_):
        return file_error(folder, extension, count - 1)

    return Route(run, error, BYTE_TOLERANCE[extension], count, emptier(folder))


def ours(folder, extension):
    count = COUNTS[extension]
    return writing(lambda: write_samples(generator(), folder, range(count), format=extension), folder, extension, count)


def eager(folder, extension):
    """The loop of the public scripts: one seed, one image, one file."""
    plain, noise = PlainGenerator(generator()), stored_noise()

    def run():
        images = (plain_uint8(plain(latent(seed).float(), noise))[0].cpu().numpy() for seed in range(LOOP_COUNT))
        if extension == "npy":
            np.save(folder / "images.npy", np.stack(list(images)))
        else:
            for seed, image in enumerate(images):
                Image.fromarray(image).save(folder / f"seed{seed:04d}.{extension}", quality=JPEG_QUALITY)

    return writing(run, folder, extension, LOOP_COUNT)


def model(folder, extension):
    """Our generator with nothing to feed it and nothing to store."""
    batch = choose_batch_size(generator())
    z, calls = latent(0).float().repeat(batch, 1), COUNTS[extension] // batch

    def run():
        for _ in range(calls):
            images = generator()(z, noise_mode="const", uint8=True)
        return images

    return Route(run, lambda y: pixel_error(y[-1].cpu().numpy(), true_pixels(0)), BYTE_TOLERANCE["npy"], calls * batch)


def disk(folder, extension):
    """As many bytes, ready made. Like `sample`, it does not wait for them to leave the page cache."""
    count = COUNTS[extension]
    pixels = np.ascontiguousarray(true_pixels(count - 1))

    def run():
        with (folder / "images.npy").open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, *pixels.shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines([pixels.data] * count)

    return writing(run, folder, extension, count)


ROUTES = {route.__name__: route for route in (ours, eager, model, disk)}


@pytest.mark.headline
@pytest.mark.parametrize(
    ("extension", "route"),
    [("npy", route) for route in ROUTES] + [(kind, route) for kind in ("png", "jpg") for route in ("ours", "eager")],
)
def test_sample(measure, folder, extension, route):
    measure(Case(TABLE, f"To .{extension}"), ROUTES[route](folder, extension), once=True)


@pytest.mark.parametrize("route", ["ours"])
def test_help(measure, route):
    way = Route(lambda: python("-m", "stylegan_fast", "--help"), lambda text: float("sample" not in text))
    measure(Case("Start-up", "`--help`"), way)


@pytest.mark.parametrize(("cold", "route"), [(False, "ours"), (False, "import torch")] + [(True, "ours")] * GPU)
def test_first_image(measure, folder, cold, route):
    def run():
        cache = {"TRITON_CACHE_DIR": str(folder / "kernels")} if cold else {}
        python("-m", "stylegan_fast", "sample", "--seeds", 0, "--outdir", folder, **cache)

    def error(_):
        demo = load_generator("demo", device="cpu").double()
        z = torch.from_numpy(np.random.RandomState(0).randn(1, demo.z_dim))
        with Image.open(folder / "seed0000.png") as image:
            return pixel_error(image, demo(z, noise_mode="const", uint8=True)[0].numpy())

    if route == "ours":
        way = Route(run, error, BYTE_TOLERANCE["png"], prepare=emptier(folder))
    else:  # what any PyTorch program pays
        program = f"import torch; print(torch.ones(1, device='{DEVICE}').item())"
        way = Route(lambda: python("-c", program), lambda text: abs(float(text) - 1))
    measure(Case("Start-up", "First image of the demo model" + ", empty kernel cache" * cold), way, once=True)
