import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast import InputError
from stylegan_fast.sweeping import finding
from stylegan_fast.sweeping.finding import find_checkpoints, natural_key, read_progress


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(sources):
    return [entry.name for entry in find_checkpoints(sources)]


def test_a_run_is_found_in_training_order_without_its_litter(tmp_path):
    wanted = ["network-snapshot-9.pkl", "network-snapshot-10.PKL", "network-snapshot-100.pkl", "network-final.pkl"]
    litter = ["log.txt", "fakes000009.png", "submit_config.pkl", "training-state.safetensors", "metric-fid50k.jsonl"]
    touch(tmp_path, *wanted, *litter, "._network-snapshot-9.pkl", ".git/x.pt", ".a.pkl.1f.partial", "_finished")
    assert names(tmp_path) == names(f"{tmp_path}/") == names(f"{tmp_path}/*") == wanted
    assert names([tmp_path / name for name in (*wanted, *litter)]) == wanted  # as a shell expands the glob


def test_runs_are_told_apart_by_folder_and_by_prefix(tmp_path):
    touch(tmp_path, "a10/010000.model", "a9/020000.model", "b/cats_iter5.pth", "b/dogs_iter5.pth")
    found = [(entry.run, entry.progress) for entry in find_checkpoints(tmp_path)]
    assert found == [("a9", 20000), ("a10", 10000), ("b/cats", 5), ("b/dogs", 5)]
    assert names(f"{tmp_path}/**/*.model") == names(f"{tmp_path}/a*") == ["a9/020000.model", "a10/010000.model"]


@pytest.mark.parametrize(
    ("name", "progress", "unit"),
    [
        ("network-snapshot-000120.safetensors", 120, "thousands of images"),
        ("faces-2.5kimg.pt", 2.5, "thousands of images"),
        ("checkpoint_iter025000.pth", 25000, "iteration"),
        ("epoch=3-step=500.ckpt", 500, "iteration"),
        ("G_epoch_12.pth.tar", 12, "epoch"),
        ("train_step-6.model", 6, "checkpoint number"),
        ("stylegan_ffhq1024.pth", None, ""),
        ("karras2019stylegan-ffhq-1024x1024.pkl", None, ""),
        ("jupiter256.pth", None, ""),
    ],
)
def test_progress_is_read_only_where_the_name_says_so(name, progress, unit):
    assert read_progress(name)[1:] == (progress, unit)


@given(st.lists(st.integers(0, 10**9), unique=True), st.text("ab-_²", max_size=3), st.integers(0, 9))
def test_any_numbers_sort_by_value(numbers, prefix, digits):
    def path(number):
        return Path(f"{prefix}{number:0{digits}d}.pt")

    assert sorted(map(path, numbers), key=natural_key) == [path(number) for number in sorted(numbers)]


def test_links_and_repeats_count_once(tmp_path):
    touch(tmp_path, "snapshot-1.pkl")
    (tmp_path / "best.pkl").symlink_to("snapshot-1.pkl")
    (tmp_path / "loop").symlink_to(".")
    assert names([tmp_path, tmp_path / "snapshot-1.pkl"]) == ["snapshot-1.pkl"]


def test_odd_names_are_taken_literally(tmp_path, monkeypatch):
    touch(tmp_path, "run [1]/a.pt", "run 1/b.pt", "weights", os.fsdecode(b"latin/\xe9.pt"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names(["~/run [1]", tmp_path / "weights", "~/latin"]) == ["run [1]/a.pt", "weights", "latin/\ufffd.pt"]


def test_names_and_urls_keep_their_secrets():
    sources = [" Demo", "https://me:word@example.org/a.pkl?key=1", "https://example.org/a.pkl?key=2"]
    assert names(sources) == ["demo", "https://example.org/a.pkl", "https://example.org/a.pkl (2)"]


def test_mistakes_are_named(tmp_path, monkeypatch):
    touch(tmp_path, "full/a.pt", "full/b.pt", "empty/log.txt")
    for sources, message in [
        (tmp_path / "typo", "typo': no such file or folder"),
        ("", "no such file or folder"),
        (f"{tmp_path}/*.pkl", r"\*.pkl matches no checkpoint"),
        (tmp_path / "empty", "no checkpoint among .*empty"),
        ([], "no checkpoint"),
        ([3], "cannot sweep a int"),
    ]:
        with pytest.raises(InputError, match=message):
            find_checkpoints(sources)
    monkeypatch.setattr(finding, "MAX_CHECKPOINTS", 1)
    with pytest.raises(InputError, match="over 1 checkpoints"):
        find_checkpoints(tmp_path)
