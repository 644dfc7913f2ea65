"""Downloads come only from a server that the test starts."""

import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stylegan_fast as sf
from stylegan_fast.perception import classifiers
from stylegan_fast.perception.classifiers import OFFICIAL, Classifiers
from tests.checkpoints import test_sources
from tests.checkpoints.support import networks, pickled
from tests.checkpoints.test_sources import server  # noqa: F401 (a fixture)
from tests.support import random_discriminator

CPU = torch.device("cpu")
IMAGES = torch.rand(5, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no official address that a test could reach by mistake."""
    monkeypatch.setenv("STYLEGAN_FAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(classifiers, "OFFICIAL_URL", "unreachable:")
    return tmp_path / "cache"


def classifier(seed=0, **config):
    return random_discriminator(seed, **{"widths": (8, 8, 4), "dense_width": 8, "mbstd_features": 0} | config)


def official_file(path, bias):
    """One bare TensorFlow network, as NVIDIA's are: a discriminator without its minibatch deviation layer."""
    network = networks("nvlabs-dense-input")[1].configure(mbstd_group_size=0)
    network.edit(lambda name, value: np.ascontiguousarray(value[:, :, :-1]) if name == "4x4/Conv/weight" else value)
    return pickled(network.edit(lambda name, value: value * 0 + bias if name == "4x4/Dense1/bias" else value), path)


def test_the_official_forty_are_fetched_once(request, monkeypatch, tmp_path, capsys):
    site = request.getfixturevalue("server")
    monkeypatch.setattr(classifiers, "OFFICIAL_URL", site.url + "/")
    for number, file in enumerate(OFFICIAL.values()):
        monkeypatch.setitem(test_sources.PAGES, f"/{file}", official_file(tmp_path / "file", number).read_bytes())
    every = Classifiers("celebahq", CPU)
    assert "CC BY-NC 4.0" in capsys.readouterr().err
    assert len(site.requests) == len(set(every.identity.values())) == 40
    assert {"/celebahq-classifier-00-male.pkl", "/celebahq-classifier-39-wearing-necktie.pkl"} < set(site.requests)
    logits = dict(zip(every.members, every(IMAGES).T, strict=True))
    torch.testing.assert_close(logits["eyeglasses"], logits["male"] + 19)
    some = Classifiers("Smiling, 5_o_Clock_Shadow", CPU)
    assert some.identity.items() < every.identity.items()
    assert Classifiers(tmp_path / "cache" / OFFICIAL["bald"], CPU).identity.items() < every.identity.items()
    assert len(site.requests) == 40


def test_offline_the_error_says_where_to_put_the_file(cache):
    with pytest.raises(sf.CheckpointError, match=str(cache / "celebahq-classifier-01-smiling.pkl")):
        Classifiers("smiling", CPU)


def test_a_folder_or_list_of_files_each_at_its_own_size(tmp_path):
    members = {"Food, drink": classifier(1), "large": classifier(2, widths=(8, 8, 4, 4, 4))}
    for name, D in members.items():
        sf.save_discriminator(D, tmp_path / f"{name}.safetensors")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._large.safetensors").touch()
    inputs = F.avg_pool2d(IMAGES, 2), F.interpolate(IMAGES, 64, mode="bilinear")
    truth = torch.cat([D(images) for D, images in zip(members.values(), inputs, strict=True)], 1)
    for sources in (tmp_path, sorted(tmp_path.glob("[!.]*.safetensors"), reverse=True), members):
        found = Classifiers(sources, CPU)
        assert list(found.members) == list(members)
        torch.testing.assert_close(found(IMAGES), truth)
    torch.testing.assert_close(found(IMAGES[:, :1]), found(IMAGES[:, :1].repeat(1, 3, 1, 1)))


def test_functions_get_their_own_images_of_at_most_256_px():
    def spoils(images):
        return images.zero_().sum((1, 2, 3)).numpy() + images.shape[2]

    found = Classifiers({"a": spoils, "b": lambda images: images[:, 0, 0, 0] > 0}, CPU)
    assert found(torch.ones(2, 3, 512, 512) * torch.tensor([1, -1]).view(2, 1, 1, 1)).tolist() == [[256, 1], [256, -1]]


def test_a_module_runs_in_evaluation_mode_and_is_left_as_it_was():
    module = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Dropout(), nn.Linear(3 * 32 * 32, 1))
    logits = Classifiers(module, CPU)(IMAGES)
    assert module[0].training
    torch.testing.assert_close(logits, module.eval()(IMAGES))


def test_functions_that_differ_have_other_identities():
    def brighter(images, threshold):
        return images.mean((1, 2, 3)) > threshold

    def identities():
        functions = [(lambda t: lambda images: brighter(images, t))(threshold) for threshold in (0.5, 0.6)]
        functions += [functools.partial(brighter, threshold=threshold) for threshold in (0.5, 0.6)]
        functions += [lambda images, D=classifier(seed): D(images) for seed in (0, 1)]  # noqa: B008
        return [Classifiers({"a": function}, CPU).identity["a"] for function in functions]

    assert identities() == identities()
    assert len(set(identities())) == 6


def test_pixel_attributes_point_the_way_of_their_names():
    images = torch.zeros(4, 3, 16, 16)
    images[1], images[2, 0], images[3, :, :4] = 0.5, 0.3, -1
    found = Classifiers("pixels", CPU)
    assert dict(zip(found.members, found(images).argmax(0).tolist(), strict=True)) == {
        "bright": 1,
        "tinted": 2,
        "dark-background": 3,
    }


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ("smiling,smilling", "'smilling' is no file or folder"),
        ([], "no classifiers"),
        (3, "not a classifier"),
        ("bright,pixels", "2 classifiers are called 'bright'"),
        ({"a": "pixels"}, "stands for 3"),
        ({"a": classifier(mbstd_features=1)}, "GAN's discriminator"),
        ({"a": lambda images: images[:, :2, 0, 0]}, r"'a' returned shape \[5, 2\]"),
        ({"a": lambda images: None}, "returned a NoneType"),
    ],
)
def test_mistakes(sources, cause):
    with pytest.raises(sf.InputError, match=cause):
        Classifiers(sources, CPU)(IMAGES)


@pytest.mark.gpu
def test_classifiers_that_share_graph_memory_do_not_disturb_each_other(tmp_path):
    for seed in range(10):
        sf.save_discriminator(classifier(seed, widths=(64, 64, 32, 32)), tmp_path / f"{seed}.safetensors")
    ours, truth = Classifiers(tmp_path, torch.device("cuda")), Classifiers(tmp_path, CPU)
    with torch.no_grad():
        for _ in range(4):  # the later calls are replays
            images = torch.rand(8, 3, 32, 32) * 2 - 1
            torch.testing.assert_close(ours(images.cuda()).cpu(), truth(images), rtol=0, atol=0.02)
