import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import codedlight


def test_help_loads_no_numerical_library():
    script = "import sys, codedlight.cli; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout.strip() == "set()"


def test_the_demo_improves_on_both_raw_views(demo):
    for kind in ("single-pixel", "fpm"):
        truth = abs(np.asarray(codedlight.load(demo / kind).truth))
        result = codedlight.open_result(demo / f"{kind}.ome.tif")
        assert np.corrcoef(result.amplitude.ravel(), truth.ravel())[0, 1] > 0.95
        assert result.verdict == "fits"
    assert (demo / "demo.png").is_file()


def test_the_demo_replaces_its_own_files_only_on_request(cli, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "again")
    (folder / "fpm" / "notes.txt").write_text("mine")
    assert "--overwrite" in cli("demo", "-o", folder).err
    assert cli("demo", "-o", folder, "--overwrite").code == 0
    assert (folder / "fpm" / "notes.txt").read_text() == "mine"


def test_several_captures_go_to_a_folder_with_previews(cli, demo, tmp_path):
    run = cli(
        "reconstruct", demo / "fpm", demo / "single-pixel", "-o", tmp_path, "--quality", "fast"
    )
    assert run.code == 0, run.err
    with tifffile.TiffFile(tmp_path / "fpm.ome.tif") as file:
        assert (file.series[0].axes, file.series[0].dtype) == ("CYX", np.float32)
        assert file.ome_metadata.index("amplitude") < file.ome_metadata.index('"phase"')
    assert (tmp_path / "single-pixel.preview.png").is_file()
    again = cli("reconstruct", demo / "fpm", "-o", tmp_path / "fpm.ome.tif")
    assert again.code == 2
    assert "--overwrite" in again.err


def test_a_bad_fit_is_written_flagged_and_exits_3(cli, demo, tmp_path):
    capture = codedlight.load(demo / "fpm")
    frames = np.random.default_rng(0).permutation(capture.data[:, :40, :40])
    codedlight.save_capture(codedlight.Capture(capture.setup, frames), tmp_path / "scan")
    run = cli("reconstruct", tmp_path / "scan", "-o", tmp_path / "a.ome.tif", "--quality", "fast")
    assert run.code == 3
    assert codedlight.open_result(tmp_path / "a.ome.tif").verdict == "doubtful"


def test_calibrate_writes_a_setup_that_prepare_takes(cli, demo, tmp_path):
    capture = codedlight.load(demo / "fpm")
    stated = capture.setup.replace(leds=capture.setup.leds.replace(rotation_deg=4))
    codedlight.save_capture(codedlight.Capture(stated, capture.data), tmp_path / "scan")
    assert cli("calibrate", tmp_path / "scan", "-o", tmp_path / "known").code == 0
    known = codedlight.load(tmp_path / "known").setup
    assert known.leds.rotation_deg == pytest.approx(0, abs=0.2)
    assert codedlight.prepare(known, quality="fast")(capture.data).misfit < 2


def test_simulate_sums_a_scan_into_a_design(cli, demo, tmp_path):
    assert cli("design", demo / "fpm", "--count", 6, "-o", tmp_path / "six").code == 0
    assert cli("simulate", tmp_path / "six", demo / "fpm", "-o", tmp_path / "summed").code == 0
    scan, summed = codedlight.load(demo / "fpm"), codedlight.load(tmp_path / "summed")
    expected = np.tensordot(summed.setup.patterns.array, np.asarray(scan.data), 1)
    np.testing.assert_allclose(np.asarray(summed.data), expected, rtol=1e-5)


def test_intervals_are_written_beside_the_image(cli, demo, tmp_path):
    out = tmp_path / "a.ome.tif"
    run = cli("reconstruct", demo / "single-pixel", "-o", out, "--model", "nuclei", "--intervals")
    assert run.code == 0, run.err
    result, truth = codedlight.open_result(out), codedlight.load(demo / "single-pixel").truth
    error = abs(np.asarray(result.image) - np.asarray(truth))
    assert (error <= np.asarray(result.interval.image)).mean() > 0.7
    assert all(file.name in run.out + run.err for file in tmp_path.glob("*.ome.tif"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "dcp"], "Did you mean 'dpc'"),
        (["--count", 500], "81 frames"),
        (["--region", "90,0,50,50"], "not inside the field"),
        (["--region", "left"], "X,Y,WIDTH,HEIGHT"),
        (["--device", "abacus"], "device 'abacus'"),
        (["--model", "nuclei"], "nuclei"),
        (["--intervals"], "model"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_writes_nothing(cli, demo, tmp_path, options, words):
    run = cli("reconstruct", demo / "fpm", "-o", tmp_path / "a.ome.tif", *options)
    assert run.code == 2
    assert words in run.err
    assert not list(tmp_path.iterdir())
