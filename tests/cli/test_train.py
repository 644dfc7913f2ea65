import dataclasses
import inspect
import json

import numpy as np

from stylegan_fast.cli.train import train
from stylegan_fast.training import Settings
from stylegan_fast.training.state import STATE_NAME, read_state
from tests.cli.test_image_commands import run  # noqa: F401 (a fixture)
from tests.training.support import pictures


def test_every_setting_is_an_option_with_the_same_default():
    defaults = {name: option.default for name, option in inspect.signature(train).parameters.items()}
    assert dataclasses.asdict(Settings()).items() <= defaults.items()


def test_train_then_sample_and_train_classifiers(request, tmp_path):
    command = request.getfixturevalue("run")
    np.savez("set.npz", images=pictures(8), labels=[0, 1] * 4)
    shared = "--data set.npz --fmap-max 2 --kimg 1 --device cpu --json"
    line = f"train {shared} --outdir run --no-grow --batch-size 500 --latent-dim 4 --config D --labels"
    report = json.loads(command(line))
    assert report == {"snapshot": "run/network-snapshot-000001.safetensors", "kimg": 1, "lod": 0, "skipped": 0}
    assert read_state(tmp_path / "run" / STATE_NAME).settings.items() >= {"config": "d", "mixing": 0}.items()
    assert "2 written" in command(f"sample --network {report['snapshot']} --class 1 --seeds 0-1 --outdir out")
    assert "holds a run with mirror False, not True" in command(f"{line} --mirror")
    (classifier,) = json.loads(command(f"train-classifiers {shared} --resolution 4 --outdir c"))["classifiers"]
    assert (tmp_path / classifier["path"]).name == "class-1.safetensors"


def test_a_network_too_large_for_memory_gets_one_message(request):
    command = request.getfixturevalue("run")
    np.save("set.npy", pictures(2))
    assert "error: out of memory" in command("train --data set.npy --outdir run --latent-dim 10000000 --device cpu")
