"""A damaged file is refused by name, or else loads as it was saved."""

import random

import pytest
import torch
from torch.utils.serialization import config

import stylegan_fast as sf
from stylegan_fast.checkpoints.containers import write_tensors
from stylegan_fast.checkpoints.native import TRAINING_KEY
from stylegan_fast.fingerprints import network_fingerprint
from tests.checkpoints.support import images, load, refusal, saved, state_dict


def test_a_changed_bit_in_a_torch_zip_never_gives_other_weights(tmp_path):
    path, rng = saved(state_dict("ganseeing"), tmp_path / "a.pth"), random.Random(0)
    whole, truth, outcomes = path.read_bytes(), network_fingerprint(load(path)), set()
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            outcomes.add(network_fingerprint(load(path)))
        except sf.CheckpointError as error:
            outcomes.add(str(error).partition(": ")[0])
    assert outcomes == {truth, str(path)}


def test_a_tensor_marked_as_a_folder_is_refused(tmp_path):
    damaged = bytearray(saved(state_dict("ganseeing"), tmp_path / "a.pth").read_bytes())
    damaged[damaged.rindex(b"a/data/1") - 8] |= 0x10  # its attributes, in the list at the zip's end
    (tmp_path / "a.pth").write_bytes(damaged)
    assert "damaged" in refusal(tmp_path / "a.pth")


def test_a_torch_zip_without_checksums_loads(tmp_path):
    with config.patch({"save.compute_crc32": False}):
        bare = saved(state_dict("ganseeing"), tmp_path / "bare.pth")
    assert torch.equal(images(load(bare)), images(load(saved(state_dict("ganseeing"), tmp_path / "a.pth"))))


def test_eight_bit_floats_load_and_packed_ones_are_refused(tmp_path):
    state = state_dict("ganseeing")
    small = {name: tensor.to(torch.float8_e4m3fn) for name, tensor in state.items()}
    widened = saved({name: tensor.float() for name, tensor in small.items()}, tmp_path / "wide.pth")
    assert torch.equal(images(load(saved(small, tmp_path / "small.pth"))), images(load(widened)))
    packed = {name: tensor.view(torch.float4_e2m1fn_x2) for name, tensor in small.items()}
    assert "quantised" in refusal(saved(packed, tmp_path / "packed.pth"))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: saved(torch.zeros(1, 18, 512), path), "a lone tensor"),
        (lambda path: path.write_bytes(b"\x93NUMPY\x01\x00"), "a NumPy array"),
        (
            lambda path: write_tensors(path, {"G.synthesis.b4.conv0.bias": torch.ones(1)}, TRAINING_KEY, {}, False),
            "network-snapshot",
        ),
    ],
)
def test_files_that_lie_beside_checkpoints_are_told_apart(tmp_path, write, cause):
    write(tmp_path / "file")
    assert cause in refusal(tmp_path / "file")
