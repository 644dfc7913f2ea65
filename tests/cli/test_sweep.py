import json

import pytest

import stylegan_fast as sf
from stylegan_fast.metrics import METRICS
from stylegan_fast.sweeping import running
from tests.cli.test_image_commands import G, run  # noqa: F401 (a fixture)
from tests.sweeping.support import Brightness, snapshot, write_run


@pytest.fixture
def sweep(request, monkeypatch):
    monkeypatch.setitem(METRICS, "brightness", Brightness())
    return lambda line: request.getfixturevalue("run")(f"sweep --device cpu --metrics brightness --outdir out {line}")


def test_the_main_job_runs_twice(sweep, tmp_path):
    write_run(tmp_path / "runs" / "a", 2)
    printed = sweep("runs/a")
    assert [line.split()[0] for line in printed.splitlines()[1:3]] == [snapshot(tmp_path, n).name for n in (0, 1)]
    assert "2 measured, 0 already there" in printed
    assert "0 measured, 2 already there" in sweep("'runs/*'")
    written = {path.name for path in (tmp_path / "out").glob("[!.]*")}
    assert written == {"results.jsonl", "results.csv", "curves.png", "report.html"}


def test_options_reach_the_metric_and_a_failure_sets_the_status(sweep, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(running, "_publish", lambda *_: None)
    (tmp_path / "bad.pkl").write_text("version https://git-lfs.github.com/spec/v1")
    assert sweep("bad.pkl tiny.safetensors --samples 3 --seed 4 --class 1 --json") == "error: 1 of 2 checkpoints failed"
    printed = capsys.readouterr()
    bad, good = json.loads(printed.out)["checkpoints"]
    assert "git lfs pull" in bad["errors"]["brightness"]
    assert f"failed bad.pkl: {bad['errors']['brightness']}" in printed.err
    assert sf.metrics.Result(**good["results"]["brightness"]) == sf.evaluate(G, Brightness("brightness", 3, 4, 1))


def test_the_curves_are_not_written_among_the_real_images(sweep):
    assert "written into the input" in sweep("tiny.safetensors --data .")
