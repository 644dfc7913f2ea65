"""Files as people save them, and files that are not models."""

import argparse
import collections
import datetime
import gzip
import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stylegan_fast as sf
from stylegan_fast import CheckpointError
from stylegan_fast.checkpoints import containers
from stylegan_fast.checkpoints.sources import DEMO
from tests.checkpoints.support import CASES, golden_file, images, load, networks, pickled, refusal, saved, state_dict
from tests.support import ROOT, tiny_generator

CASE = "genforce-pggan"
ONE_OF_EACH = [
    golden_file("nvlabs-progan"),
    golden_file(CASE),
    golden_file("ganseeing"),
    ROOT / "tests/data/formats/generator-v1.safetensors",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pkl"


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def negated(state):
    return {name: -tensor for name, tensor in state.items()}


WRAPPINGS = {
    "bare": lambda state: state,
    "DataParallel": lambda state: prefixed(state, "module."),
    "compiled": lambda state: {"generator": prefixed(state, "_orig_mod.module.")},
    "compiled layer": lambda state: {name.replace("layer1.", "layer1._orig_mod."): t for name, t in state.items()},
    "training": lambda state: {"models": {"generator": negated(state), "generator_smooth": state}, "iter": 3},
    "Lightning": lambda state: {"state_dict": prefixed(state, "g_ema.") | prefixed(negated(state), "g.")},
    "list": lambda state: [state, 12],
    "parameters": lambda state: {name: torch.nn.Parameter(tensor) for name, tensor in state.items()},
    "double": lambda state: {name: tensor.double() for name, tensor in state.items()},
    "bookkeeping": lambda state: {
        "model": state,
        "args": argparse.Namespace(out=Path("runs"), rate=0.1),
        "fid": np.float64(3),
        "rng": np.random.RandomState(0).get_state(),
    },
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("zipped", [True, False])
def test_wrapped_state_dicts_give_the_same_images(path, wrapping, zipped):
    saved(WRAPPINGS[wrapping](state_dict(CASE)), path, _use_new_zipfile_serialization=zipped)
    assert torch.equal(images(load(path)), images(load(golden_file(CASE))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(path, dtype):
    half = {name: tensor.to(dtype) for name, tensor in state_dict("genforce-stylegan").items()}
    found = images(load(saved(half, path)))
    assert torch.equal(found, images(load(saved({name: tensor.float() for name, tensor in half.items()}, path))))


def test_a_foreign_state_dict_in_safetensors(path):
    safetensors.torch.save_file(prefixed(state_dict(CASE), "module."), path)
    assert torch.equal(images(load(path)), images(load(golden_file(CASE))))


@pytest.mark.parametrize("original", ONE_OF_EACH, ids=lambda path: path.parent.name)
@pytest.mark.parametrize("name", ["model.safetensors", "modèle (1).PKL", "model"])
def test_the_name_does_not_matter(tmp_path, original, name):
    (tmp_path / name).write_bytes(original.read_bytes())
    assert torch.equal(images(load(tmp_path / name)), images(load(original)))


def archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name in names:
            file.writestr(name, "")
    return buffer.getvalue()


NOT_MODELS = {
    "empty (0 bytes)": b"",
    "an HTML page": b"\xef\xbb\xbf\r\n<!DOCTYPE html><html><title>Quota exceeded</title>",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 324\n",
    "an archive; unpack it": gzip.compress(b"weights"),
    "a zip or .npz archive": archive("network.pkl"),
    "TorchScript": archive("m/data.pkl", "m/constants.pkl"),
    "an image": b"\x89PNG\r\n\x1a\n",
    "starts with b'Not Found'": b"Not Found",
    "it has no tensors": pickle.dumps({"a": 1}),
    "StyleGAN2 or StyleGAN3": b"\x80\x02ctorch_utils.persistence\n_reconstruct_persistent_obj\n.",
    "Theano": b"\x80\x02cnetwork\nNetwork\n.",
    "save them with torch.save": pickle.dumps({"a": torch.zeros(1)}),
    "damaged (pickle, 9 bytes)": b"\x80\x02Nr\xff\xff\xff\x7f.",  # an index that would take 32 GB
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_other_files_are_named(path, cause):
    path.write_bytes(NOT_MODELS[cause])
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("G_ema.synthesis.b4.torgb.affine.weight", "StyleGAN2"),
        ("g_ema.conv1.conv.modulation.weight", "StyleGAN2"),
        ("generator.synthesis.early_layer.const", "StyleGAN2"),
        ("synthesis.input.freqs", "StyleGAN3"),
        ("layer1.0.conv1.weight", "no StyleGAN or Progressive GAN generator of a known format"),
        ("layer\n\x1b[2J", r"layer\n\x1b[2J"),
    ],
)
def test_other_models_are_named(path, name, cause):
    assert cause in refusal(saved({name: torch.zeros(1)}, path))


def test_our_bare_state_dict_is_named(path):
    assert "use save_generator" in refusal(saved(tiny_generator().state_dict(), path))


def test_two_equal_candidates_are_not_guessed_between(path):
    state = state_dict(CASE)
    assert "several generators (a, b)" in refusal(saved({"a": state, "b": negated(state)}, path))


def test_non_finite_weights_are_named(path):
    state = state_dict(CASE)
    state["layer3.bias"][1] = torch.inf
    assert "layer3.bias has non-finite values" in refusal(saved(state, path))


@pytest.mark.parametrize("original", ONE_OF_EACH, ids=lambda path: path.parent.name)
@pytest.mark.parametrize("kept", [0.0002, 0.01, 0.5, 0.9999])
def test_truncated_files_give_their_size(path, original, kept):
    size = path.write_bytes(original.read_bytes()[: max(1, int(original.stat().st_size * kept))])
    cause = refusal(path)
    assert "truncated" in cause
    assert f"{size:,} bytes" in cause


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(original=st.sampled_from(ONE_OF_EACH), at=st.integers(0, 1500), byte=st.integers(0, 255))
def test_a_damaged_byte_never_gives_another_kind_of_error(path, original, at, byte):
    data = bytearray(original.read_bytes())
    data[at] = byte
    path.write_bytes(data)
    try:
        outcome = str(load(path).img_resolution)
    except CheckpointError as error:
        outcome = str(error)
    assert outcome.isdigit() or outcome.startswith(str(path))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    "save", [pickled, saved, lambda content, path: saved(content, path, _use_new_zipfile_serialization=False)]
)
def test_pickles_run_nothing(path, tmp_path, save):
    cause = refusal(save({"extra": MakesFolder(tmp_path / "ran")}, path))
    assert "mkdir, which is not on the allow-list" in cause
    assert not (tmp_path / "ran").exists()


def test_embedded_source_never_runs(path, tmp_path):
    Gs = networks("nvlabs-lod")[2]
    for part in Gs.parts():
        call = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
        part.build_module_src = f"{call}\ndef {part.build_func_name}(x={call}): pass"
    assert load(pickled(Gs, path)).img_resolution == 32
    assert not (tmp_path / "ran").exists()
    assert not {"tensorflow", "dnnlib"} & set(sys.modules)


def test_a_whole_model_object_is_told_to_save_its_state_dict(path):
    assert "state_dict()" in refusal(saved(torch.nn.Linear(1, 1), path))


def test_loading_leaves_pytorchs_allow_list_as_it_was():
    before = set(torch.serialization.get_safe_globals())
    load(golden_file(CASE))
    assert set(torch.serialization.get_safe_globals()) == before


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"layer1.weight": torch.zeros(()).expand(10**5, 10**5, 3, 3)}, "too many for a file of"),
        ({"layer1.weight": torch.zeros(12, 12, 3, 3, device="meta")}, "has no data"),
        ({"layer999999999.bias": torch.zeros(1)}, "layer8.weight is missing"),
        ({"layer0.weight": torch.zeros(1, 40000, 4, 4, dtype=torch.float16)}, "40,000 wide; the limit is 32,768"),
    ],
)
def test_absurd_sizes(path, extra, cause):
    assert cause in refusal(saved(state_dict(CASE) | extra, path))


def test_the_file_size_limit(monkeypatch):
    monkeypatch.setattr(containers, "MAX_FILE_BYTES", 1000)
    assert "the limit for a checkpoint" in refusal(golden_file(CASE))


def test_a_structure_that_contains_itself(path):
    content = {"generator": state_dict(CASE)}
    content["self"] = [content] * 50
    assert load(saved(content, path)).img_resolution == 32


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_path_that_safetensors_cannot_open_is_not_called_damaged(tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.safetensors")).write_bytes(ONE_OF_EACH[-1].read_bytes())
    with pytest.raises(CheckpointError, match="not valid UTF-8"):
        containers.open_checkpoint(path)


def test_a_utf8_path_loads_in_an_ascii_locale(tmp_path):
    (path := tmp_path / "café.safetensors").write_bytes(DEMO.read_bytes())
    program = "import sys, stylegan_fast as sf; print(sf.load_generator(sys.argv[1], 'cpu').img_resolution)"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    assert subprocess.check_output([sys.executable, "-c", program, path], env=ascii_only, cwd=ROOT) == b"64\n"


def test_networks_dumped_one_after_another_give_the_averaged_one(path):
    case = next(case for case in CASES if golden_file(case).suffix == ".pkl")
    path.write_bytes(b"".join(pickled(network, path).read_bytes() for network in networks(case)))
    assert torch.equal(images(load(path)), images(load(golden_file(case))))


def test_a_generator_named_as_not_averaged_is_passed_over(path):
    state = state_dict("genforce-pggan")
    other = {name: 2 * tensor for name, tensor in state.items()}
    assert "several generators" in refusal(saved({"non_ema": other, "generator": state}, path))
    assert sf.checkpoints.describe(saved({"G_no_ema": other, "G_ema": state}, path))["part"] == "G_ema"


def test_a_training_script_s_notes_do_not_stop_a_load(path):
    notes = {
        "torch": torch.__version__,
        "when": datetime.datetime.now(datetime.UTC),
        "losses": [collections.defaultdict(kind, a=kind()) for kind in (list, dict, int, float)],
        "recent": collections.deque([1.0, 2.0], 10),
        "epochs": range(3),
    }
    path = saved({"G": state_dict("genforce-pggan"), **notes}, path)
    assert torch.equal(images(load(path)), images(load(golden_file("genforce-pggan"))))
