import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from stylegan_fast import InputError
from stylegan_fast.perception.classes import class_names
from stylegan_fast.perception.segmenters import DEFAULT_SEGMENTER, Segmenter
from tests.perception.tiny_segmenters import COLOUR_CLASSES, LABELS, by_colour, save_model


def pictures(count=3, size=48):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 4, 4, 3), np.uint8)
    return np.stack([Image.fromarray(image).resize((size, size), Image.BICUBIC) for image in coarse])


@pytest.fixture(scope="module")
def upernet(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("upernet"))


@pytest.fixture
def copy(upernet, tmp_path):
    return shutil.copytree(upernet, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    weights = {
        name: tensor.clone() for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items()
    }
    change(weights)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("kind", ["upernet", "segformer", "mobilenet", "mask2former"])
def test_masks_are_those_of_the_transformers_pipeline(kind, tmp_path):
    folder, images = save_model(tmp_path, kind), pictures()
    import transformers

    pipeline = transformers.pipeline("image-segmentation", str(folder), device="cpu")
    if kind == "mobilenet":  # we show it the whole image
        pipeline.image_processor = transformers.MobileNetV2ImageProcessor(
            size={"height": 64, "width": 64}, do_center_crop=False
        )
    segmenter = Segmenter(folder, size=48, device="cpu")
    masks = segmenter(images).numpy()
    assert segmenter.names == tuple(LABELS.values())
    assert len(np.unique(masks)) > 1
    for image, mask in zip(images, masks, strict=True):
        expected = np.full(mask.shape, -1)
        for part in pipeline(Image.fromarray(image), subtask="semantic"):
            expected[np.array(part["mask"]) > 0] = segmenter.names.index(part["label"])
        assert (mask == expected).mean() > 0.999


def test_identity_follows_weights_and_settings_but_not_the_place(upernet, copy):
    def fingerprint(folder):
        return Segmenter(folder).identity["fingerprint"]

    seen = [fingerprint(copy)]
    assert seen == [fingerprint(upernet)]
    edit(copy / "preprocessor_config.json", image_std=[1, 1, 1])
    seen.append(fingerprint(copy))
    edit_weights(copy, lambda weights: weights["decode_head.classifier.bias"].add_(1))
    assert len({*seen, fingerprint(copy)}) == 3


def test_older_files_load(upernet, copy):
    """The default model's are of this age: one number for the size, and pickled weights."""
    torch.save(safetensors.torch.load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    settings = {"feature_extractor_type": "SegformerFeatureExtractor", "size": 64, "image_mean": [0.4, 0.5, 0.6]}
    (copy / "preprocessor_config.json").write_text(json.dumps(settings))
    assert torch.equal(Segmenter(copy)(pictures()), Segmenter(upernet)(pictures()))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda folder: edit_weights(folder, lambda w: w.pop("decode_head.classifier.weight")),
            "lack decode_head.*not trained for this",
        ),
        (lambda folder: edit_weights(folder, lambda w: w["decode_head.classifier.bias"].fill_(torch.nan)), "NaN"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"<html>"), "cannot be loaded"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "not a semantic-segmentation"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "cannot be loaded"),
    ],
)
def test_a_bad_folder_is_named(copy, damage, cause):
    damage(copy)
    with pytest.raises(InputError, match=f"model.*{cause}"):
        Segmenter(copy)(pictures())


def test_code_in_a_folder_is_never_run(copy):
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    edit(copy / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(InputError, match="code of its own"):
        Segmenter(copy)(pictures())
    assert not (copy / "ran").exists()


def test_the_default_loads_from_the_hub_cache_and_fails_clearly_without_it(upernet, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=f"{DEFAULT_SEGMENTER}.*could not be downloaded.*pass their folder"):
        Segmenter()(pictures())
    repository = tmp_path / f"models--{DEFAULT_SEGMENTER.replace('/', '--')}"
    shutil.copytree(upernet, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert Segmenter().identity == Segmenter(upernet).identity | {"name": DEFAULT_SEGMENTER}


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match=r"segmentation extra.*pip install.*transformers"):
        Segmenter()(pictures())


@pytest.mark.parametrize("size", [16, 100])
def test_a_function_sees_the_middle_square_as_pillow_resizes_it(size):
    seen, wide = [], pictures(1)[:, 8:40]
    Segmenter(lambda images: seen.append(images.cpu()) or by_colour(images), 3, size=size)(wide)
    expected = np.array(Image.fromarray(wide[0, :, 8:40]).resize((size, size), Image.BILINEAR))
    assert np.abs((seen[0][0].permute(1, 2, 0).numpy() + 1) * 127.5 - expected).max() < 1.01


@pytest.mark.parametrize(
    "form",
    [
        lambda masks: masks.cpu().numpy().astype(np.uint16),
        lambda masks: masks[:, None],
        lambda masks: masks.float(),
        lambda masks: masks.repeat_interleave(2, 1).repeat_interleave(2, 2),
        lambda masks: {"out": torch.nn.functional.one_hot(masks, 3).permute(0, 3, 1, 2).float()},
    ],
)
def test_functions_may_answer_in_several_forms(form):
    plain = Segmenter(by_colour, COLOUR_CLASSES, size=48)(pictures(20))
    assert torch.equal(Segmenter(lambda images: form(by_colour(images)), 3, size=48)(pictures(20)), plain)


@pytest.mark.parametrize(
    ("function", "classes", "cause"),
    [
        (by_colour, None, "how many"),
        (lambda images: images, 4, "has 3 classes, but 4"),
        (lambda images: images[:, :1], 2, "two classes or more"),
        (lambda images: images[:, 0], 2, "fractions"),
        (lambda images: images * torch.nan, 3, "NaN"),
        (lambda images: None, 3, "NoneType"),
    ],
)
def test_a_bad_function_is_explained(function, classes, cause):
    with pytest.raises(InputError, match=cause):
        _ = Segmenter(function, classes, size=8).identity


def test_a_module_runs_in_evaluation_mode_and_is_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.Dropout())
    segmenter = Segmenter(module, size=16)
    assert torch.equal(segmenter(pictures()), segmenter(pictures()))
    assert module[1].training
    assert len(segmenter.names) == 4


def test_functions_of_one_text_differ_by_what_they_hold():
    found = [Segmenter(lambda images, at=at: images[:, 0] > at, 2, size=16).identity for at in (0, 0, 0.5)]
    assert found[0] == found[1] != found[2]


def test_modules_of_equal_weights_differ_by_their_settings():
    module = torch.nn.Conv2d(3, 4, 1)
    before, module.threshold = Segmenter(module, size=16).identity, 0.5
    assert Segmenter(module, size=16).identity != before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeffnone\r\n tall  tree\r\n\r\n"),
        ("names.csv", 'none\n"tall tree"'),
        ("names.csv", "Name;Class ID;colour\ntall tree;1;green\nnone;0;black"),
        ("names.csv", "none,0\ntall tree,1"),
        ("names.txt", "id,name\n0,none\n1,tall tree"),
        ("names.txt", "id name\n0 none\n1 tall tree"),
        ("names.txt", "Idx\tRatio\tName\n0\t0.5\tnone\n1\t0.5\ttall tree"),
        ("names.txt", "1: tall tree\n0: none"),
        ("names.json", '{"tall tree": 1, "none": 0}'),
        ("names.json", '[{"id": 1, "name": "tall tree"}, {"id": 0, "name": "none"}]'),
        ("names.JSON", '["none", "tall tree"]'),
        ("config.json", '{"id2label": {"1": "tall tree", "0": "none"}}'),
        ("gaps.csv", "id,name\n0,none\n\n1,tall tree\n,\n"),
        ("labels.json", '{"object": ["-", "tall tree"], "material": ["-"]}'),
    ],
)
def test_names_come_from_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert class_names(tmp_path / name) == ("none", "tall tree")


def test_commas_and_numbers_may_belong_to_names(tmp_path):
    (tmp_path / "names.txt").write_text("car, auto\n747 airliner\nlabel")
    assert class_names(tmp_path / "names.txt") == ("car, auto", "747 airliner", "label")
    assert class_names({1: "sky", 0: "wall"}) == ("wall", "sky")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "name\nwall\nsky", "line 1 .* may be a header"),
        ("a.csv", "Nummer,Klasse\n0,wall", "line 1 .* number and its name"),
        ("a.csv", "id,name\n0,wall\n1,car,auto", "line 3 "),
        ("a.txt", "wall\n\nsky", "a name on every line"),
        ("a.csv", "id,name\n\n0,wall\n,\n0,sky", "line 5 .* again"),
        ("a.txt", "0 wall\n1 sky\nfloor", "line 3 "),
        ("a.txt", "0,wall\n0,sky", "line 2 .* class 0 again"),
        ("a.txt", "Idx\tName\n1\twall\n2\tsky", "line 3 .* class 0, which has no name"),
        ("a.json", '{"1": "wall", "2": "sky"}', "class 0, which has no name"),
        ("a.json", '[{"title": "wall"}]', "entry 1 "),
        ("a.json", '[["wall", 0]]', "entry 1 "),
        ("a.json", '"wall"', "a list of names"),
        ("a.csv", "id,name\n", "names no class"),
    ],
)
def test_ambiguous_names_are_refused_by_line(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        class_names(tmp_path / name)


@pytest.mark.gpu
def test_a_gpu_gives_the_masks_of_a_cpu(upernet):
    masks = Segmenter(upernet, device="cuda")(pictures())
    assert masks.is_cuda
    assert (masks.cpu() == Segmenter(upernet, device="cpu")(pictures())).float().mean() > 0.97


def test_the_size_is_a_whole_number_that_json_can_hold():
    identity = Segmenter(by_colour, COLOUR_CLASSES, size=np.int64(16)).identity
    assert json.loads(json.dumps(identity))["size"] == 16
    with pytest.raises(InputError, match=r"size is 16\.5"):
        Segmenter(by_colour, COLOUR_CLASSES, size=16.5)
