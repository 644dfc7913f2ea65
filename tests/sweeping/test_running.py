import copy
import gc
import os
import shutil
import threading

import pytest
import torch
from PIL import Image

import stylegan_fast as sf
from stylegan_fast.data import digests
from stylegan_fast.metrics.segmentation import Segmenter
from stylegan_fast.models.graphs import GraphCache
from stylegan_fast.models.synthesis import SynthesisNetwork
from stylegan_fast.ranks import Ranks
from stylegan_fast.sweeping import loading
from tests.checkpoints.formats.test_genforce_config import write_run as write_genforce_run
from tests.checkpoints.support import state_dict
from tests.metrics.support import narrow_lpips
from tests.models.test_graphs import StandInRecorder
from tests.support import GOLDEN, KERNEL_DEVICE, tiny_generator
from tests.sweeping.support import METRICS, Brightness, records, snapshot, values, write_run


@pytest.fixture
def loads(monkeypatch):
    """The thread of each reading of a file. Files count as settled at once."""
    threads, load = [], loading.load_generator
    monkeypatch.setattr(digests, "SETTLING_SECONDS", -1)
    monkeypatch.setattr(
        loading, "load_generator", lambda *a, **k: threads.append(threading.current_thread()) or load(*a, **k)
    )
    return threads


def test_mixed_formats_sizes_and_levels_of_detail_give_what_each_gives_alone(run):
    for number, config in enumerate([{"lod": 0.5}, {"lod": 1.0}, {"widths": (8, 8, 4, 4)}, {"c_dim": 3}, {}], 3):
        sf.save_generator(tiny_generator(number, **config), snapshot(run, number))
    others = [GOLDEN / "nvlabs-lod" / "network.pkl", GOLDEN / "ganseeing"]
    options = {"samples": 4, "seed": 7, "lpips": copy.deepcopy(narrow_lpips()).to(KERNEL_DEVICE)}
    found = sf.sweep([run, *others], [Brightness(), "ppl2_wend"], **options)
    assert (len(found.rows), found.measured, found.failed) == (10, 20, [])
    for row in found.rows:
        G = sf.load_generator(row.checkpoint.source)
        for metric, name in ((Brightness(), "brightness"), ("ppl2_wend", "ppl2_wend")):
            assert row.results[name] == sf.evaluate(G, metric, **options)
    assert callable(sf.sweep)


def test_one_pass_feeds_the_metrics(run, monkeypatch):
    drawn, forward = [], SynthesisNetwork.forward
    monkeypatch.setattr(SynthesisNetwork, "forward", lambda *a, **k: drawn.append(len(a[1])) or forward(*a, **k))
    sf.sweep(snapshot(run, 0), METRICS)
    assert sum(drawn) == 10 + 8  # the larger metric's samples, and the report's


def test_a_second_run_reads_and_measures_only_what_is_new(run, out, loads):
    first = sf.sweep(run, METRICS, outdir=out)
    again = sf.sweep(run, METRICS, outdir=out, batch_size=3)
    assert (first.measured, again.measured, len(loads), again.rows) == (6, 0, 3, first.rows)
    assert threading.main_thread() not in loads
    sf.save_generator(tiny_generator(3), snapshot(run, 3))
    assert (sf.sweep(run, METRICS, outdir=out).measured, len(loads)) == (2, 4)
    assert sf.sweep(run, [*METRICS, Brightness("third")], outdir=out).measured == 4
    assert len(records(out)) == 12


@pytest.mark.parametrize("metric", [Brightness(), "ppl2_wend"])
def test_results_with_other_synthesis_options_are_not_reused(run, out, metric):
    path, options = snapshot(run, 0), {"samples": 4, "lpips": narrow_lpips()}
    for given, measured in ((None, 1), ({"lod": 1}, 1), ({"lod": 0.5}, 1), ({"lod": 1}, 0), ({}, 0)):
        found = sf.sweep(path, metric, outdir=out, device="cpu", synthesis_options=given, **options)
        alone = sf.evaluate(sf.load_generator(path, "cpu"), metric, synthesis_options=given, **options)
        assert (found.measured, *found.rows[0].results.values()) == (measured, alone)


def test_results_follow_content_and_not_names_or_dates(run, out, loads):
    before, path = sf.sweep(run, METRICS, outdir=out), snapshot(run, 1)
    shutil.copy(snapshot(run, 0), run / "network-final.safetensors")
    dates = path.stat().st_atime_ns, path.stat().st_mtime_ns
    sf.save_generator(tiny_generator(9), run / "new.tmp")
    path.write_bytes((run / "new.tmp").read_bytes())  # the same size, in the same file
    os.utime(path, ns=dates)
    after = sf.sweep(run, METRICS, outdir=out)
    assert after.measured == 2
    assert after.rows[1].results["more"] == sf.evaluate(sf.load_generator(path), METRICS[1])
    assert after.rows[1].results != before.rows[1].results
    assert after.rows[3].results == before.rows[0].results
    assert sf.sweep(run.rename(run.with_name("moved")), METRICS, outdir=out).measured == 0


def test_a_genforce_checkpoint_is_read_again_when_its_runs_config_changes(tmp_path, out, loads):
    networks = {"generator": state_dict("genforce-pggan")}
    path = write_genforce_run(tmp_path, "pggan", networks)
    assert [sf.sweep(path, METRICS, outdir=out).measured for _ in range(2)] == [2, 0]
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"gan_type"', '"label_size": 3, "gan_type"'))
    assert (sf.sweep(path, METRICS, outdir=out).measured, len(loads)) == (2, 2)


def test_a_file_that_has_only_just_changed_is_read_again(run, out, loads, monkeypatch):
    monkeypatch.setattr(digests, "SETTLING_SECONDS", 1000)
    assert [sf.sweep(run, METRICS, outdir=out).measured for _ in range(2)] == [6, 0]
    assert len(loads) == 6


@pytest.mark.parametrize("change", [{"seed": 1}, {"samples": 7}, {"noise_mode": "none"}])
def test_other_settings_are_measured_anew_and_both_are_kept(run, out, loads, change):
    first, other = sf.sweep(run, METRICS, outdir=out), sf.sweep(run, METRICS, outdir=out, **change)
    assert other.measured == 6
    assert not set(values(first).values()) & set(values(other).values())
    assert sf.sweep(run, METRICS, outdir=out).rows == first.rows


def test_precision_is_a_setting_by_its_effect(run, out):
    precisions = ("auto", "float32", "float16")
    assert [sf.sweep(run, METRICS, outdir=out, device="cpu", precision=it).measured for it in precisions] == [6, 0, 6]


def test_bad_checkpoints_are_recorded_once_and_tried_again(run, out):
    whole = snapshot(run, 1).read_bytes()
    snapshot(run, 1).write_bytes(whole[:1000])
    overflowing = tiny_generator()
    overflowing.mapping.fc0.weight.mul_(1e30), overflowing.mapping.fc1.weight.mul_(1e30)
    sf.save_generator(overflowing, snapshot(run, 3))
    for _ in range(2):
        found = sf.sweep(run, METRICS, outdir=out)
        truncated, infinite = found.failed
        assert "truncated or damaged (safetensors, 1,000 bytes)" in truncated.error
        assert "not finite" in infinite.error
        assert len(values(found)) == 4
        assert [line["snapshot_pkl"] for line in records(out) if "error" in line] == [
            snapshot(run, number).name for number in (1, 1, 3, 3)
        ]
    snapshot(run, 1).write_bytes(whole)
    mended = sf.sweep(run, METRICS, outdir=out)
    assert (mended.measured, len(mended.failed)) == (2, 1)


def test_one_metrics_failure_leaves_the_others(run):
    (row,) = sf.sweep(snapshot(run, 0), [Brightness("picky", least_size=32), *METRICS]).failed
    assert (list(row.results), row.error) == (["brightness", "more"], "picky: the images are too small")


def test_a_result_that_is_not_finite_is_a_failure(run, monkeypatch):
    monkeypatch.setattr(Ranks, "add_up", lambda _, values: values * torch.nan if values.is_floating_point() else values)
    assert sf.sweep(snapshot(run, 0), METRICS).failed[0].error == "the result is nan"


def test_a_corrupt_real_image_is_one_error_and_no_checkpoints_fault(run, out, tmp_path):
    (real := tmp_path / "real").mkdir()
    for name in "abc":
        Image.new("RGB", (16, 16)).save(real / f"{name}.png")
    (real / "c.png").write_bytes(b"junk")
    segmenter = Segmenter(lambda images: (images[:, 0] > 0).long(), 2, size=16)
    with pytest.raises(sf.InputError, match=r"c\.png"):
        sf.sweep(run, "fsd", outdir=out, data=real, samples=4, segmenter=segmenter)
    assert records(out) == []

    def skipping():
        found = sf.sweep(
            snapshot(run, 0), "fsd", outdir=out, data=real, samples=4, segmenter=segmenter, skip_unreadable=True
        )
        return found.measured, found.rows[0].results["fsd"].settings.get("real_skipped")

    assert [skipping(), skipping()] == [(1, 1), (0, 1)]
    shutil.copy(real / "a.png", real / "c.png")
    assert skipping() == (1, None)


def test_a_file_with_no_generator_is_skipped_in_a_folder_but_fails_by_name(run, tmp_path):
    torch.save({"state": {0: {"exp_avg": torch.zeros(3)}}}, other := run / "optimizer.pt")
    found = sf.sweep(run, METRICS)
    assert (list(found.skipped), len(found.rows), found.failed) == (["optimizer.pt"], 3, [])
    assert "holds no StyleGAN" in sf.sweep(other, METRICS).failed[0].error
    with pytest.raises(sf.InputError, match=r"no generator was found; optimizer\.pt"):
        sf.sweep(f"{run}/*.pt", METRICS)


def test_mistakes_stop_the_sweep_before_it_writes(run, out):
    for metrics, options, message in [
        ("fid5", {}, "not a metric"),
        (METRICS, {"spread": "files"}, "spread is 'files'"),
        (METRICS, {"precision": "half"}, "precision is 'half'"),
        (METRICS, {"sample": 3}, "called 'sample'"),
        ("ppl_wend", {"vgg": run / "absent.pt"}, r"absent\.pt"),
    ]:
        with pytest.raises(sf.InputError, match=message):
            sf.sweep(run, metrics, outdir=out, **options)
    assert not out.exists()


def test_someone_elses_report_is_not_replaced(run, out):
    out.mkdir()
    (out / "report.html").write_text("mine")
    with pytest.raises(sf.InputError, match=r"report\.html already exists"):
        sf.sweep(run, METRICS, outdir=out)
    assert os.listdir(out) == ["report.html"]  # noqa: PTH208
    with pytest.raises(sf.InputError, match="is a file"):
        sf.sweep(run, METRICS, outdir=out / "report.html")
    assert sf.sweep(run, METRICS, outdir=out, overwrite=True).measured == 6


def test_switching_checkpoint_records_no_graph(tmp_path, monkeypatch):
    if KERNEL_DEVICE == "cpu":
        monkeypatch.setattr(GraphCache, "recorder_type", StandInRecorder)
    recorded, counts, record = [], [], GraphCache.recorder_type.record
    monkeypatch.setattr(GraphCache.recorder_type, "record", lambda *given: recorded.append(1) or record(*given))
    found = sf.sweep(
        write_run(tmp_path, 6), Brightness(), batch_size=2, on_result=lambda *_: counts.append(len(recorded))
    )
    assert 0 < counts[2] == len(recorded)  # a call is recorded when it is seen for the second time
    assert found.rows[-1].results["brightness"] == sf.evaluate(
        tiny_generator(5).to(KERNEL_DEVICE), Brightness(), batch_size=2
    )


def test_memory_is_flat_over_100_checkpoints(tmp_path):
    G, held = tiny_generator(widths=(4,), mapping_widths=(8,)), {}
    for number in range(100):
        G.mapping.fc0.bias += 0.01
        sf.save_generator(G, snapshot(tmp_path, number))

    def count(name, result):
        if (number := int(name[17:23])) in (10, 95):
            generators = sum(type(it) is sf.Generator for it in gc.get_objects())
            held[number] = generators, torch.cuda.memory_allocated()

    gc.collect()
    before = sum(type(it) is sf.Generator for it in gc.get_objects())
    gc.disable()  # weights take few objects, so the collector could leave many gigabytes of them waiting
    try:
        assert sf.sweep(tmp_path, Brightness(samples=2), on_result=count).measured == 100
    finally:
        gc.enable()
    assert held[95][0] <= before + 4  # the resident one, this one, the next, and the skeleton that checks the next
    assert held[95][1] <= held[10][1]


@pytest.mark.gpu
def test_switching_checkpoint_compiles_no_kernel(tmp_path, monkeypatch):
    from triton import knobs

    compiled, counts = [], []
    monkeypatch.setattr(knobs.runtime, "jit_post_compile_hook", lambda **_: compiled.append(1))
    sf.sweep(write_run(tmp_path, 5), METRICS, on_result=lambda *_: counts.append(len(compiled)))
    assert counts[3] == len(compiled)
