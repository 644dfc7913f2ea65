"""The commands that make images pass each option on to the library."""

import errno
import json
import os
import re
import warnings

import numpy as np
import pytest
import typer
from PIL import Image

import stylegan_fast as sf
from stylegan_fast import figures, progress
from stylegan_fast.cli import app
from tests.sampling.images import assert_same_images, read_image, read_images, sampled
from tests.support import tiny_generator

G = tiny_generator(c_dim=3)
TINY = "--network tiny.safetensors --class 2 --cutoff 3 --device cpu"
LOOK = {"label": 2, "truncation_cutoff": 3}


@pytest.fixture
def run(tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    sf.save_generator(G, "tiny.safetensors")
    return command_line


def test_the_main_job_runs_twice(run, tmp_path):
    line = "sample --seeds 0-63 --format grid --outdir out"
    assert "64 written" in run(line)
    assert "64 already there" in run(line)
    assert_same_images(read_images(tmp_path / "out", "grid", 64), sampled(sf.load_generator("demo"), "0-63"))


def test_repeated_seeds_options_add_up(run):
    assert "3 written" in run("sample --seeds 1 --seeds 4-5")


def test_sample(run, tmp_path):
    report = json.loads(run(f"sample {TINY} --seeds '3, 5-6' --psi -0.5 --noise-mode random --format npy --json"))
    assert report.pop("seconds") > 0
    assert report == {"path": "out/images.npy", "written": 3, "skipped": 0, "device": "cpu", "ranks": 1}
    assert_same_images(np.load(report["path"]), sampled(G, [3, 5, 6], truncation_psi=-0.5, noise_mode="random", **LOOK))


def test_sample_from_a_projection(run, tmp_path):
    np.savez("projected_w.npz", w=(w := np.random.default_rng(0).normal(size=(1, 6, 8))))
    run("sample --network tiny.safetensors --latents projected_w.npz --device cpu")
    assert_same_images([read_image("out/proj00.png")], sampled(G, latents=w))


@pytest.mark.parametrize(
    ("line", "arguments", "options"),
    [
        (
            "mix --rows 1 --columns 2-3 --layers fine --layers 0-2 --psi 1",
            [1, "2-3", "fine", "0-2"],
            {"truncation_psi": 1},
        ),
        ("truncate --seeds 4 --psis -1,0.5", [4, [-1, 0.5]], {}),
        ("noise --seeds 4 --shown 2 --realizations 5", [4], {"shown": 2, "realizations": 5}),
        ("interpolate --seeds 4,9 --space Z --steps 3", ["4,9"], {"space": "z", "steps": 3}),
    ],
)
def test_figures(run, line, arguments, options):
    name, line = line.split()[0], f"{line} {TINY} --size 32"
    assert run(line) == f"out/{name}.png\n"
    assert_same_images(read_image(f"out/{name}.png"), getattr(figures, name)(G, *arguments, size=32, **LOOK, **options))
    assert "already exists" in run(line)
    assert json.loads(run(f"{line} --overwrite --json")) == {"path": f"out/{name}.png"}


def test_a_video(run):
    run(f"interpolate {TINY} --seeds 0-2 --steps 2 --format gif --fps 10 --no-loop --no-caption")
    with Image.open("out/interpolate.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (5, (128, 128), 100)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sample", "--seeds 0-99"),
        ("sample --seeds 1..5 --network absent.pkl", "'1..5' is neither"),
        ("sample --latents absent.npz", "absent.npz"),
        ("interpolate --format avi", "strip, gif or mp4"),
        ("mix --outdir tiny.safetensors", "is a file"),
        ("sample --seeds 0 --network absent.pkl --outdir tiny.safetensors/a/b", "tiny.safetensors is a file"),
        ("sample --seeds 0 --outdir ''", "--outdir is empty"),
        ("sample --latents ''", "--latents is empty"),
        ("metrics --generated a --generated ''", "--generated is empty"),
        ("truncate --psis '0,5;1,0'", "decimals with a point"),
        ("convert demo network.pkl", "another format"),
        ("convert demo new/", "new/network.safetensors"),
    ],
)
def test_a_mistake_is_one_line(run, line, cause):
    (message,) = run(line).splitlines()
    assert message.startswith("error: ")
    assert cause in message


@pytest.mark.parametrize(
    "line",
    [
        "sample --network absent.pkl --seeds 0 --outdir locked/a",
        "mix --network absent.pkl --outdir locked",
        "invert absent.jpg --outdir locked",
        "convert absent.pkl locked/a.safetensors",
        "metrics --network absent.pkl --metrics ppl_wend --histogram locked/a.png",
    ],
)
def test_a_read_only_folder_is_refused_before_any_work(run, line, tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    monkeypatch.setattr("os.access", lambda path, mode: not mode & os.W_OK)  # real permissions do not bind root
    assert run(line).startswith("error: the folder locked cannot be written to")


def test_a_failed_write_names_the_file_and_leaves_nothing(run, tmp_path, monkeypatch):
    def fill_disk(path, contents):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(type(tmp_path), "write_bytes", fill_disk)
    assert run(f"mix {TINY}") == "error: out/mix.png: No space left on device"
    assert not list((tmp_path / "out").iterdir())


def test_a_name_that_the_terminal_cannot_show_is_escaped(run):
    assert run(f"mix {TINY} --outdir caf\udce9") == "caf\\udce9/mix.png\n"


def test_a_warning_is_one_line_shown_once(run):
    run("--version")
    shown = [warnings.formatwarning(UserWarning("stylegan-fast: too few"), UserWarning, __file__, 1) for _ in range(2)]
    assert shown == ["warning: too few\n", ""]


@pytest.mark.parametrize("name", ["", *typer.main.get_command(app).commands])
def test_help_is_whole_and_gives_flags_no_value(run, name):
    text = run(f"{name} --help")
    assert re.search(r"--help +Show this message", text)
    assert not re.search(r"…|[a-z,]\.\.\.$", text.partition("Options:")[2], re.MULTILINE)


def test_progress_reaches_a_log(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL", 0)
    monkeypatch.setenv("TERM", "dumb")
    with progress.progress_bar("sampling") as show:
        show(3, 10)
    assert capsys.readouterr() == ("", "sampling: 3 of 10\n")


@pytest.mark.parametrize(
    "line",
    [
        "sample --latents a --projected-w=b",
        "metrics --network a --network b",
        "segstats --real a --data b",
        "train --grow --no-grow",
    ],
)
def test_an_option_of_one_value_is_not_given_two(run, line):
    assert "takes one value, but was given" in run(line)


def test_an_option_may_repeat_its_value(run):
    assert "1 written" in run("sample --seeds 1 --outdir a --outdir=a --overwrite --overwrite")
