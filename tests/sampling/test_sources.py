import pickle

import numpy as np
import pytest
import torch

from stylegan_fast import InputError
from stylegan_fast.latents import seeds_to_z
from stylegan_fast.sampling import load_latents, sources
from tests.sampling.images import assert_same_images, nvidia_images, sampled
from tests.support import tiny_generator

G = tiny_generator()
Z = seeds_to_z([0, 1], G.z_dim).numpy()
WS = G.mapping(torch.from_numpy(Z)).numpy()


def save(folder, arrays):
    if isinstance(arrays, dict):
        np.savez_compressed(folder / "saved.npz", **arrays)
        return folder / "saved.npz"
    np.save(folder / "saved.npy", arrays)
    return folder / "saved.npy"


@pytest.mark.parametrize(
    ("arrays", "space", "count"),
    [
        ({"w": WS}, None, 2),
        ({"w": WS[:, 0]}, None, 2),
        ({"z": Z}, None, 2),
        ({"arr_0": WS}, None, 2),
        ({"z": -Z, "w": WS}, None, 2),
        ({"z": Z, "w": -WS}, "z", 2),
        (np.asfortranarray(WS).astype(">f8"), None, 2),
        (WS[:, :1], None, 2),
        (WS, "w", 2),
        (WS[0], "w+", 1),
        (WS[0, 0], "w", 1),
        (Z[0], "z", 1),
    ],
)
def test_latents_as_tools_save_them(tmp_path, arrays, space, count):
    assert_same_images(sampled(G, latents=save(tmp_path, arrays), space=space), nvidia_images(G, range(count)))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (Z, "could be z or w"),
        ({"w": WS[0]}, r"could be .* w\+"),
        (np.zeros((1, 18, 512)), r"\[1, 18, 512\] does not fit"),
        (np.float32(1), "does not fit"),
        (WS[:0], "expected numbers"),
        (np.array(["text"]), "expected numbers"),
        (WS * np.array([1, np.nan])[:, None, None], "latent 1 holds NaN"),
        ({"a": Z, "b": Z}, "expected an array named"),
    ],
)
def test_unusable_latents_are_named(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=rf"saved\.np.*{cause}"):
        load_latents(G, save(tmp_path, arrays))


@pytest.mark.parametrize("arrays", [WS, {"w": WS}], ids=["npy", "npz"])
def test_a_file_cut_anywhere_is_named(tmp_path, arrays):
    path = save(tmp_path, arrays)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"saved\.np"):
            load_latents(G, path)


def test_pickles_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "plain.npy").write_bytes(pickle.dumps(Trap()))
    for path in (tmp_path / "plain.npy", save(tmp_path, np.array([Trap()])), save(tmp_path, {"w": np.array([Trap()])})):
        with pytest.raises(InputError, match="file of numbers"):
            load_latents(G, path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.npz: No such file"):
        load_latents(G, tmp_path / "absent.npz")
    monkeypatch.setattr(sources, "MAX_NPZ_BYTES", 100)
    with pytest.raises(InputError, match=r"save it as \.npy"):
        load_latents(G, save(tmp_path, {"w": WS}))


def test_a_changed_byte_is_named_or_harmless(tmp_path):
    path = save(tmp_path, {"w": WS[:, :1]})
    whole, outcomes = path.read_bytes(), set()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x61]) + whole[at + 1 :])
        try:
            outcomes.add(np.array_equal(load_latents(G, path).values, WS[:, :1]))
        except InputError as error:
            outcomes.add(str(error).startswith(str(path)))
    assert outcomes == {True}


def test_other_ways_of_saving_latents_are_explained(tmp_path):
    torch.save(torch.from_numpy(WS), tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"w\.pt: it is a PyTorch file"):
        load_latents(G, tmp_path / "w.pt")
    with (tmp_path / "w.npy").open("wb") as file:
        np.save(file, WS[:1])
        np.save(file, WS[1:])
    with pytest.raises(InputError, match=r"w\.npy: .* holds several"):
        load_latents(G, tmp_path / "w.npy")
