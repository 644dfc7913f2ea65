"""Whole runs: what they write, resuming them, fine-tuning, and what they refuse."""

import csv
import io
import json
import shutil
import signal

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.checkpoints.native import TRAINING_KEY
from stylegan_fast.data import open_images
from stylegan_fast.ranks import Ranks
from stylegan_fast.training import loop, reals, reports
from stylegan_fast.training.folder import claimed
from stylegan_fast.training.schedule import Schedule
from stylegan_fast.training.state import STATE_NAME, read_state, tensors_of
from stylegan_fast.training.trainer import Trainer
from tests.support import ROOT, tiny_generator
from tests.training.support import EVERYTHING, SMALL, assert_same_state, pictures

pytestmark = pytest.mark.filterwarnings("ignore:.*before the networks have grown")

PINNED = ROOT / "tests" / "data" / "training-v1"
TUNING = {"kimg": 1, "batch_size": 500, "device": "cpu"}


def run(folder, data=None, **options):
    return sf.train(pictures() if data is None else data, folder, **SMALL | EVERYTHING | {"kimg": 2} | options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run(folder) == (folder / "network-snapshot-000002.safetensors", 2, 0, 0)
    return folder


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    """Drawing them would take most of each run's time. `unbroken` is made before this applies."""
    monkeypatch.setattr(reports, "save_losses", lambda *_: None)


def test_snapshots_hold_the_averaged_generator_and_the_discriminator_at_their_lod(unbroken):
    paths = sorted(unbroken.glob("network-snapshot-*"))
    for load, prefix in ((sf.load_generator, "Gs."), (sf.load_discriminator, "D.")):
        networks = [load(path, "cpu") for path in paths]
        assert [network.config.lod for network in networks] == pytest.approx([1, 6 / 7, 0])
        last, stored = networks[-1].state_dict(prefix=prefix), read_state(unbroken / STATE_NAME).tensors
        torch.testing.assert_close(last, {name: stored[name] for name in last}, rtol=0, atol=0)
    second = np.asarray(Image.open(unbroken / "fakes-000001.png"))[:16, 16:32]
    (sampled,) = sf.sample(sf.load_generator(paths[1], "cpu"), [1])
    assert np.abs(second.astype(int) - sampled[0].numpy()).max() <= 1
    assert np.array_equal(np.asarray(Image.open(unbroken / "reals.png"))[-16:, -16:], pictures()[-1])
    rows = list(csv.DictReader((unbroken / "losses.csv").read_text().splitlines()))
    assert [(row["kimg"], row["skipped"], all(row.values())) for row in rows] == [
        ("1.0", "0", True),
        ("2.0", "0", True),
    ]
    assert len(Image.open(unbroken / "losses.png").getcolors(2**16)) > 10


def test_an_interrupted_run_ends_as_an_unbroken_one(unbroken, tmp_path, monkeypatch):
    step, stops = Trainer.step, [0, 3, 6]  # before any step, at a fixed resolution, and in the fade

    def interrupted(self, *arguments):
        if self.counters.steps in stops:
            stops.remove(self.counters.steps)
            step(self, *arguments)
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", interrupted)
    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0)
    while stops:
        torch.manual_seed(len(stops))
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path)
    (leftover := tmp_path / f".{STATE_NAME}.0123abcd.partial").touch()
    run(tmp_path)
    assert_same_state(tmp_path, unbroken)
    assert not leftover.exists()
    for path in unbroken.glob("network-snapshot-*"):
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_a_signal_saves_after_the_step_in_hand_and_a_second_stops_at_once(unbroken, tmp_path, monkeypatch, capsys):
    step, signals = Trainer.step, {1: [signal.SIGINT], 3: [signal.SIGTERM], 4: [signal.SIGINT] * 2}

    def signalled(self, *arguments):
        for number in signals.pop(self.counters.steps, ()):
            signal.raise_signal(number)
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", signalled)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    try:
        for error, steps, saves in ((KeyboardInterrupt, 2, True), (SystemExit, 4, True), (KeyboardInterrupt, 4, False)):
            with pytest.raises(error):
                run(tmp_path)
            assert read_state(tmp_path / STATE_NAME).counters["steps"] == steps
            assert (f"saved at {steps / 5} kimg" in capsys.readouterr().err) == saves
        run(tmp_path)
        assert f"Resuming {tmp_path} from 0.8 kimg" in capsys.readouterr().err
    finally:
        assert signal.signal(signal.SIGINT, before) == signal.default_int_handler
    assert_same_state(tmp_path, unbroken)


def test_a_lost_terminal_loses_no_step(tmp_path, monkeypatch):
    step, terminal = Trainer.step, io.StringIO()

    def hung_up(self, *arguments):
        terminal.close()
        for _ in range(2):  # the shell's and the kernel's
            signal.raise_signal(signal.SIGHUP)
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", hung_up)
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr("stylegan_fast.progress.LOG_INTERVAL", 0)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` ignores it
    try:
        with pytest.raises(ValueError, match="closed file"):
            run(tmp_path)
    finally:
        assert signal.signal(signal.SIGHUP, before) == signal.SIG_DFL
    assert read_state(tmp_path / STATE_NAME).counters["steps"] == 1


def test_a_run_can_be_made_longer_and_leaves_the_callers_state_alone(unbroken, tmp_path):
    random_state = torch.get_rng_state()
    with pytest.warns(UserWarning, match="ends at lod 0.571, before the networks have grown to 16 px"):
        run(tmp_path, kimg=1)
    with torch.inference_mode():
        run(tmp_path, config="F", mixing=0.9, resolution=16, augment="cutout, Colour translation")
    assert run(tmp_path, kimg=1).kimg == 2
    assert_same_state(tmp_path, unbroken)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"fmap_max": 3}, "fmap_max 2, not 3"),
        ({"data": pictures()[::-1]}, "other images or labels"),
    ],
)
def test_another_run_is_refused_and_nothing_is_lost(unbroken, change, message):
    before = {path: path.read_bytes() for path in unbroken.glob("[!.]*")}
    with pytest.raises(sf.InputError, match=message):
        run(unbroken, kimg=3, **change)
    assert {path: path.read_bytes() for path in unbroken.glob("[!.]*")} == before


def test_a_folder_that_is_busy_or_holds_others_snapshots_is_refused(tmp_path):
    with claimed(tmp_path), pytest.raises(sf.InputError, match="another run is training"):
        run(tmp_path)
    (snapshot := tmp_path / "network-snapshot-000001.pkl").touch()
    with pytest.raises(sf.InputError, match=r"000001\.pkl already exists"):
        run(tmp_path)
    with pytest.raises(sf.InputError, match="is a file"):
        run(snapshot)


def test_a_version_1_state_still_resumes(tmp_path, monkeypatch):
    """Only the next step's losses can be pinned: five steps turn a last bit's rounding into 5% of a score."""
    stored, step, losses = read_state(PINNED / STATE_NAME), Trainer.step, []

    def watched(trainer, *arguments):
        if not losses:
            torch.testing.assert_close(tensors_of(trainer), stored.tensors, rtol=0, atol=0)
        losses.append(step(trainer, *arguments))
        return losses[-1]

    monkeypatch.setattr(Trainer, "step", watched)
    shutil.copy(PINNED / STATE_NAME, tmp_path)
    run(tmp_path)
    assert losses[0] == pytest.approx(json.loads((PINNED / "next-step.json").read_text()), rel=1e-4, abs=1e-5)
    first, last = read_state(tmp_path / STATE_NAME).log
    assert ([first], len(losses), last["kimg"], last["lod"], last["skipped"]) == (stored.log, 5, 2, 0, 0)


def test_a_newer_or_damaged_state_is_refused_by_name(tmp_path):
    whole, path = (PINNED / STATE_NAME).read_bytes(), tmp_path / STATE_NAME
    for damaged, message in (
        (safetensors.torch.save({}, {TRAINING_KEY: '{"version": 2}'}), "version 2.*upgrade"),
        (safetensors.torch.save({}), "not a training state"),
        (whole[:-9], "truncated"),
        (whole.replace(b'"Gs.mapping.w_avg"', b'"Gs.mapping.w_xxx"'), r"Gs\.mapping\.w_avg is missing"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(sf.InputError, match=f"{STATE_NAME}: .*{message}"):
            run(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kimg": 0}, "kimg is 0"),
        ({"config": "a"}, "one of b, c, d, e, f"),
        ({"config": "b", "mixing": 0.5}, "no styles to mix"),
        ({"resolution": 24}, "power of two"),
        ({"resolution": 2**40}, "4 to 8192"),
        ({"fmap_base": 4}, "at least 8"),
        ({"batch_size": 6}, "multiple of 4"),
        ({"batch_size": 8, "ranks": Ranks(0, 3)}, "3 ranks cannot share"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"augment": "rotation"}, "color,translation,cutout"),
        ({"labels": True}, "has no labels"),
        ({"network": "demo"}, "mapping_layers cannot be set when fine-tuning"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, options, message, monkeypatch):
    monkeypatch.setattr("stylegan_fast.training.running.on_all", lambda ranks, work: work(ranks))  # no others exist
    with pytest.raises(sf.InputError, match=message):
        run(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_unreadable_image_is_named_before_the_first_step(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Image.fromarray(pictures()[0]).save(photos / "good.png")
    (photos / "bad.png").write_bytes((photos / "good.png").read_bytes()[:-99])
    with pytest.raises(sf.InputError, match=r"bad\.png.*--skip-unreadable"):
        run(tmp_path / "run", photos)
    assert not (tmp_path / "run" / STATE_NAME).exists()


def test_two_grey_labelled_images_train_a_conditional_generator_that_tells_them_apart(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.uint8([40, 215]).repeat(16).reshape(2, 4, 4, 1), labels=[0, 1])
    options = {"config": "b", "channels": 1, "labels": True, "batch_size": 16, "latent_dim": 4, "fmap_max": 8}
    pace = {"kimg": 2, "learning_rate": 0.02, "ema_kimg": 0.3, "r1_gamma": 1, "r1_interval": 2, "device": "cpu"}
    G = sf.load_generator(sf.train(tmp_path / "set.npz", tmp_path, **options, **pace).snapshot, "cpu")
    images = G(torch.randn(64, 4), torch.eye(2).repeat_interleave(32, 0))
    assert images.shape == (64, 1, 4, 4)
    assert images.reshape(2, -1).mean(1).tolist() == pytest.approx([-0.69, 0.69], abs=0.25)


@pytest.mark.parametrize(("grow", "lod"), [(True, 1 / 7), (False, 6 / 7)])
def test_fine_tuning_starts_from_both_networks_at_their_lod(unbroken, tmp_path, grow, lod):
    source = unbroken / "network-snapshot-000001.safetensors"
    report = sf.train(pictures(5, 21), tmp_path, network=source, grow=grow, phase_kimg=0.7, **TUNING)
    assert (tmp_path / "network-snapshot-000000.safetensors").read_bytes() == source.read_bytes()
    assert report.lod == pytest.approx(lod)
    assert "g_loss" in read_state(tmp_path / STATE_NAME).log[0]
    with pytest.raises(sf.InputError, match="another starting network"):
        sf.train(pictures(5, 21), tmp_path, network=report.snapshot, grow=grow, phase_kimg=0.7, **TUNING)


def test_a_new_discriminator_learns_alone_at_first(tmp_path, monkeypatch):
    monkeypatch.setattr("stylegan_fast.training.start.WARMUP_KIMG", 1)
    G = tiny_generator(widths=(4, 4))
    G.credit = "CC BY-NC"
    sf.save_generator(G, source := tmp_path / "alone.safetensors")
    for warmup in (None, 0.9):  # the last step starts at 0.5 kimg
        with pytest.raises(sf.InputError, match="the generator would not be trained"):
            sf.train(pictures(), tmp_path, network=source, warmup_kimg=warmup, **TUNING)
    sf.train(pictures(), tmp_path, network=source, snapshot_kimg=1, **TUNING | {"kimg": 2})
    for kimg in (1, 2):
        tuned = sf.load_generator(tmp_path / f"network-snapshot-{kimg:06d}.safetensors", "cpu")
        assert all(map(torch.equal, tuned.parameters(), G.parameters())) == (kimg == 1)
    assert tuned.credit == G.credit
    with pytest.raises(sf.InputError, match="cannot add them"):
        sf.train(pictures(), tmp_path, network=source, labels=True, **TUNING)


@given(st.integers(1, 20), st.sampled_from([1, 2, 4]), st.integers(0, 9), st.booleans())
def test_ranks_share_epochs_that_show_each_image_once(count, size, seed, cached):
    images = pictures(count) // 128 * 2 + 10 * np.arange(count, dtype=np.uint8)[:, None, None, None]
    data, schedule = open_images(images), Schedule(16, 1, phase_kimg=0.02, batch_size=8)
    data.labels = np.arange(count)

    def shown(rank, start):
        steps = reals.Reals(data, 16, 3, count, torch.device("cpu")).steps(schedule, start, seed, Ranks(rank, size))
        for _, (moment, batch) in zip(range(start, 40, 8), steps, strict=False):
            indices, side = batch.labels.argmax(1).numpy(), moment.resolution
            boxes = images[indices].reshape(-1, side, 16 // side, side, 16 // side, 3).mean((2, 4))
            assert np.abs(batch.images.numpy() - boxes).max() <= 0.5
            yield from indices

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reals, "CACHE_BYTES", 2**30 * cached)
        order = np.stack([list(shown(rank, 0)) for rank in range(size)], 1).ravel()
        assert list(shown(0, 16)) == order[16::size].tolist()
    assert (np.sort(order[: 40 // count * count].reshape(-1, count)) == np.arange(count)).all()


@pytest.mark.gpu
def test_a_run_on_a_gpu_resumes(tmp_path):
    options = {"device": "cuda", "fmap_max": 32}
    run(tmp_path, kimg=1, **options)
    assert run(tmp_path, **options)[1:] == (2, 0, 0)


def test_a_run_is_not_written_among_its_images(tmp_path):
    for name in "ab":
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.png")
    with pytest.raises(sf.InputError, match="into the input"):
        sf.train(tmp_path, tmp_path / "run", kimg=1)
    assert not (tmp_path / "run").exists()


def test_the_caller_s_autocast_and_default_type_change_nothing(tmp_path):
    sf.train(pictures(), tmp_path / "plain", kimg=1, **SMALL)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast("cpu"):
            sf.train(pictures(), tmp_path / "altered", kimg=1, **SMALL)
        assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same_state(tmp_path / "plain", tmp_path / "altered")
